//! Which clusters take the connections of a name that fails over.

use super::offers::Offer;
use super::slices::Serving;
use crate::Health;

/// Takes how each offer could serve a ClusterIP name, and leaves only the best priority serving.
///
/// While a local pod is ready those are a last resort, to which kube-proxy turns by itself. Other
/// data planes use only ready endpoints, so they are made ready once no local pod is.
pub fn rank(offers: &[Offer], servings: &mut [Serving], local_is_ready: bool) {
    let able = offers.iter().zip(&*servings).filter(|(_, serving)| **serving == Serving::Yes);
    let best = able.map(|(offer, _)| offer.priority()).min();
    for (offer, serving) in offers.iter().zip(servings) {
        let is_next = *serving == Serving::Yes && Some(offer.priority()) == best;
        *serving = match (is_next, local_is_ready) {
            (false, _) => Serving::No,
            (true, true) => Serving::AsLastResort,
            (true, false) => Serving::Yes,
        };
    }
}

/// The priority whose pods DNS gives for a headless name that has no ready local pod. The pods of
/// a link that is down stay in DNS unless another link can take over.
pub fn answering(offers: &[Offer]) -> Option<i32> {
    let has_ready_pod = |offer: &&Offer| match offer.is_headless() {
        true => offer.pods.values().any(|(member, _)| member.ready),
        false => offer.serving == Serving::Yes,
    };
    let ranks =
        offers.iter().filter(has_ready_pod).map(|o| (o.health() == Health::Down, o.priority()));
    ranks.min().map(|(_, priority)| priority)
}
