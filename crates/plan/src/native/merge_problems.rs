//! The words for each way that a Service can fail to join a shared name.

use farside_model::{ObjectKey, Problem, Reason};

pub fn no_consent(name: &ObjectKey) -> Problem {
    let message = format!("a local Service holds the original name {name}");
    Problem::of(Reason::OriginalNameConflict, message)
}

pub fn bad_mode(name: &ObjectKey, mode: &str) -> Problem {
    let message = format!("the local Service {name} has farside.dev/merge: {mode:?}");
    Problem::of(Reason::OriginalNameConflict, message)
        .with_remedy("set it to \"true\" or \"failover\"")
}

pub fn hostname_held(name: &ObjectKey, hostname: &str, holder: &str) -> Problem {
    let message = format!("{holder} holds the hostname {hostname} of {name}");
    Problem::of(Reason::HostnameConflict, message)
}

pub fn kind_mismatch(name: &ObjectKey) -> Problem {
    let message = format!("it is headless, and the local Service {name} is not");
    Problem::of(Reason::KindMismatch, message)
}

pub fn no_common_port(name: &ObjectKey) -> Problem {
    let message =
        format!("none of its ports has the number or name of a port of the local Service {name}");
    Problem::of(Reason::NoCommonPort, message)
}

pub fn node_local_inside(name: &ObjectKey) -> Problem {
    let message = format!(
        "the local Service {name} has internalTrafficPolicy: Local, so no connection to it leaves \
         its client's node"
    );
    Problem::of(Reason::LocalTrafficPolicy, message)
}

pub fn node_local_outside(name: &ObjectKey) -> Problem {
    let message = format!(
        "the local Service {name} has externalTrafficPolicy: Local, so clients from outside this \
         cluster reach only local pods"
    );
    Problem::of(Reason::LocalTrafficPolicy, message)
}
