//! How many route ports there are, and how many of them one Service, namespace or link may take.
//!
//! Each may hold only so many times what is still free, so whoever comes next finds some. Only new
//! routes are refused: none is ever taken away.

use std::collections::HashMap;

use farside_model::routes::{PORTS, Route};
use farside_model::{ClusterName, Problem, Reason};

const ALL_PORTS: usize = (*PORTS.end() - *PORTS.start()) as usize + 1;
/// With no one else, these come to a half, three quarters and nine tenths of the ports. Each leaves
/// some to its neighbours within the next.
const SERVICE_TIMES_FREE: usize = 1;
const NAMESPACE_TIMES_FREE: usize = 3;
const LINK_TIMES_FREE: usize = 9;
const RAISE_LIMIT: &str =
    "import fewer pods or ports, or raise the container runtime's hard limit (LimitNOFILE)";

#[derive(Debug, Default)]
pub struct Shares {
    /// What the gateways can listen on, if that is fewer than all ports.
    limit: Option<usize>,
    links: HashMap<ClusterName, Held>,
}

#[derive(Debug, Default)]
struct Held {
    total: usize,
    /// By the peer's names for them.
    namespaces: HashMap<String, usize>,
}

/// Why a route has no port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Full,
    /// There is room, but no port that every gateway has let go of.
    NotLetGo,
    ServiceShare,
    NamespaceShare,
    LinkShare,
}

impl Shares {
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Returns whether that is a change.
    pub fn set_limit(&mut self, limit: Option<usize>) -> bool {
        let limit = limit.filter(|limit| *limit < ALL_PORTS);
        std::mem::replace(&mut self.limit, limit) != limit
    }

    /// Whether one more port may go to a Service that holds `of_service`, while `used` are in use.
    pub fn admit(&self, route: &Route, of_service: usize, used: usize) -> Result<(), Shortage> {
        let free = self.limit.unwrap_or(ALL_PORTS).saturating_sub(used);
        let link = self.links.get(&route.link);
        let of_namespace = link.and_then(|link| link.namespaces.get(&route.service.namespace));
        if free == 0 {
            Err(Shortage::Full)
        } else if of_service >= SERVICE_TIMES_FREE * free {
            Err(Shortage::ServiceShare)
        } else if of_namespace.is_some_and(|held| *held >= NAMESPACE_TIMES_FREE * free) {
            Err(Shortage::NamespaceShare)
        } else if link.is_some_and(|link| link.total >= LINK_TIMES_FREE * free) {
            Err(Shortage::LinkShare)
        } else {
            Ok(())
        }
    }

    pub fn add(&mut self, route: &Route) {
        let link = self.links.entry(route.link.clone()).or_default();
        link.total += 1;
        *link.namespaces.entry(route.service.namespace.clone()).or_default() += 1;
    }

    pub fn remove(&mut self, route: &Route) {
        let Some(link) = self.links.get_mut(&route.link) else { return };
        let Some(held) = link.namespaces.get_mut(&route.service.namespace) else { return };
        (*held, link.total) = (*held - 1, link.total - 1);
        if *held == 0 {
            link.namespaces.remove(&route.service.namespace);
        }
        if link.total == 0 {
            self.links.remove(&route.link);
        }
    }

    pub fn explain(&self, shortage: Shortage, route: &Route) -> Problem {
        let ports = match self.limit {
            Some(limit) => format!("{limit} route ports that the gateways have open files for"),
            None => format!("{ALL_PORTS} route ports"),
        };
        let share = |holder: &str| format!("{holder} has its share of the {ports}");
        let message = match shortage {
            Shortage::Full => format!("all {ports} are in use"),
            Shortage::NotLetGo => {
                let message = "the gateways have not yet let go of any route port that was freed";
                return Problem::of(Reason::NoRoutePort, message);
            }
            Shortage::ServiceShare => share("it"),
            Shortage::NamespaceShare => {
                share(&format!("the namespace {}", route.service.namespace))
            }
            Shortage::LinkShare => share("the link"),
        };
        let problem = Problem::of(Reason::NoRoutePort, message);
        if self.limit.is_some() { problem.with_remedy(RAISE_LIMIT) } else { problem }
    }

    pub fn excess(&self, used: usize) -> Option<Problem> {
        let limit = self.limit.filter(|limit| used > *limit)?;
        let message = format!("a gateway has open files for only {limit} of {used} route ports");
        Some(Problem::of(Reason::NotListening, message).with_remedy(RAISE_LIMIT))
    }
}
