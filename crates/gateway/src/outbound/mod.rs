//! The importing half: takes a client's connection on a route port, names its caller, and hands it
//! to the link.

mod linkerd;
mod links;
mod routes;
mod trace;

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use farside_model::Reason;
use farside_model::routes::Route;
use farside_tunnel::{Budget, Caller, Destination, Ending, Observer, Permit, Replica};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::Instant;

use self::links::{Dialer, Links, OutboundLink};
pub(crate) use self::routes::Routes;
pub(crate) use self::trace::trace;
use crate::metrics::{Direction, Meter, Meters, Ticket};
use crate::pods::{Lookup, Pods};

pub(crate) struct Outbound {
    pub links: Links,
    pods: Arc<Pods>,
    meters: Arc<Meters>,
    carrier: Handle,
}

/// What all connections to one route port have in common.
#[derive(Clone)]
struct Way {
    route: Arc<Route>,
    /// Its caller is that of the connection in hand.
    destination: Destination,
    meter: Arc<Meter>,
}

/// Counts one client's connection.
struct Call {
    ticket: Ticket,
    from: IpAddr,
}

/// What the link's rule on callers makes of one.
struct Admission {
    from: IpAddr,
    /// The link's `clients: SameNamespace`, for a caller whom that would keep out.
    barred: Option<Arc<AtomicBool>>,
    /// Until when to wait for the caller, if it is not known for sure yet.
    doubt: Option<(Arc<Pods>, Instant)>,
}

impl Outbound {
    pub fn new(
        carrier: &Handle,
        replica: &Replica,
        budget: &Budget,
        pods: &Arc<Pods>,
        meters: &Arc<Meters>,
    ) -> Self {
        Self {
            links: Links::new(carrier, replica, budget),
            pods: Arc::clone(pods),
            meters: Arc::clone(meters),
            carrier: carrier.clone(),
        }
    }

    fn way(&self, route: &Arc<Route>) -> Way {
        let meter = self.meters.of(Direction::Outbound, route.link.as_str(), Some(&route.service));
        Way { route: Arc::clone(route), destination: destination(route, None), meter }
    }

    fn carry(&self, way: &mut Way, socket: TcpStream, from: IpAddr) {
        let Some(ticket) = way.meter.admit() else {
            return way.refuse(
                socket,
                Reason::Overloaded,
                from,
                "the gateway is short of descriptors",
            );
        };
        let Some(link) = self.links.get(way.route.link.as_str()) else {
            return way.refuse(socket, Reason::NoLink, from, "there is no such ClusterLink");
        };
        let (call, mut doubt) = (Call { ticket, from }, None);
        way.destination.caller = match self.pods.look_up(from) {
            Lookup::Settled(caller) => caller,
            Lookup::Doubtful(until) if link.is_same_namespace_only() => {
                let (pods, mut way) = (Arc::clone(&self.pods), way.clone());
                tokio::spawn(async move {
                    way.destination.caller = pods.settle(from, until).await;
                    way.forward(&link, socket, call, None);
                });
                return;
            }
            // Most exports admit anyone, so it waits only if the exporter asks who is calling.
            Lookup::Doubtful(until) => {
                doubt = Some((Arc::clone(&self.pods), until));
                None
            }
        };
        way.forward(&link, socket, call, doubt);
    }
}

impl Way {
    fn forward(
        &self,
        link: &OutboundLink,
        socket: TcpStream,
        call: Call,
        doubt: Option<(Arc<Pods>, Instant)>,
    ) {
        let (caller, namespace) = (self.destination.caller.as_ref(), &self.destination.namespace);
        if let Err(problem) = link.admits(caller, namespace) {
            let reason =
                if caller.is_some() { Reason::OtherNamespace } else { Reason::UnknownCaller };
            return self.refuse(socket, reason, call.from, problem.message);
        }
        let is_outsider = !link.is_in_namespace(caller, namespace);
        let barred = is_outsider.then(|| Arc::clone(&link.same_namespace_only));
        let (from, to) = (call.from, &self.destination);
        let (call, permit) = (Box::new(call), Box::new(Admission { from, barred, doubt }));
        match &link.dialer {
            Dialer::Farside(client) => client.forward_while(socket, Some(from), to, call, permit),
            Dialer::Linkerd(client) => client.forward_while(socket, to, call, permit),
            Dialer::Unusable(problem) => self.refuse(socket, Reason::UnusableLink, from, problem),
        }
    }

    /// With a reset, so that the client cannot take it for an empty answer.
    fn refuse(&self, socket: TcpStream, reason: Reason, from: IpAddr, cause: impl Display) {
        let _ = socket.set_zero_linger();
        self.meter.refuse(reason.as_str(), from, format_args!("{}: {cause}", self.route));
    }
}

fn destination(route: &Route, caller: Option<Caller>) -> Destination {
    Destination {
        namespace: route.service.namespace.clone(),
        service: route.service.name.clone(),
        hostname: route.hostname.clone(),
        port: route.port,
        caller,
    }
}

impl Observer for Call {
    fn opened(&mut self) {
        self.ticket.opened();
    }

    fn sent(&mut self, bytes: usize) {
        self.ticket.sent(bytes);
    }

    fn received(&mut self, bytes: usize) {
        self.ticket.received(bytes);
    }

    fn ended(&mut self, ending: &Ending) {
        match ending {
            Ending::Refused(why) => self.ticket.meter().refuse(why.reason.as_str(), self.from, why),
            other => self.ticket.ended(other),
        }
    }
}

impl Permit for Admission {
    fn is_withdrawn(&mut self) -> bool {
        self.barred.as_ref().is_some_and(|barred| barred.load(Relaxed))
    }

    fn find_caller(&mut self) -> Option<BoxFuture<'static, Option<Caller>>> {
        let ((pods, until), from) = (self.doubt.take()?, self.from);
        Some(async move { pods.settle(from, until).await }.boxed())
    }
}
