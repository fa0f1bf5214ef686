//! Problems whose usual remedies name a ClusterLink's fields, which Linkerd's Link does not have.

use farside_model::{ExportedService, Problem, Reason};

use super::Linkerd;
use crate::problems;

/// The same problem, with a remedy that fits a Link.
pub fn reworded(problem: &Problem) -> Problem {
    let remedy = match problem.known_reason() {
        Some(Reason::MissingNamespace) => "create it, or set the chart's enableNamespaceCreation",
        Some(Reason::NameConflict) => "remove that Service",
        Some(Reason::LimitReached) => "narrow the Link's selectors",
        Some(Reason::NoTcpPort) => "declare one",
        _ => &problem.remedy,
    };
    problem.clone().with_remedy(remedy)
}

/// The problem of a Service whose namespace does not exist here.
pub fn missing_namespace(name: &str) -> Problem {
    reworded(&problems::missing_namespace(name))
}

impl Linkerd {
    /// Why the export's mirror leads nowhere, if it does.
    pub fn lacks_gateway(&self, export: &ExportedService) -> Option<Problem> {
        let cause = match self.target.gateway {
            _ if !self.uses_gateway(export) || !self.gateway.addresses.is_empty() => return None,
            None => "the Link selects it for the gateway, and has no gatewayAddress",
            Some(_) => "no name in the Link's gatewayAddress resolves",
        };
        Some(Problem::of(Reason::NoGateway, cause).with_remedy("correct the Link"))
    }
}
