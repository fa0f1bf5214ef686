//! A catalog stream yields only checked entries, and the same ones however it is cut.

#![no_main]

use farside_catalog::stream::Decoder;
use farside_model::{CatalogEvent, ExportedService, ObjectKey};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = decode(bytes, usize::MAX);
    assert_eq!(whole, decode(bytes, 1 + bytes.len() % 13));
    for service in whole.0 {
        assert!(service.checked().is_some());
    }
});

/// Leaves out what depends on the clock.
fn decode(bytes: &[u8], piece: usize) -> (Vec<ExportedService>, Vec<ObjectKey>, bool) {
    let (mut decoder, mut events) = (Decoder::default(), Vec::new());
    let is_ok = bytes.chunks(piece).all(|piece| decoder.feed(piece, &mut events).is_ok());
    let (mut put, mut removed) = (Vec::new(), Vec::new());
    for event in events {
        match event {
            CatalogEvent::Snapshot { services, .. } => put.extend(services),
            CatalogEvent::Upsert(service) => put.push(service),
            CatalogEvent::Remove(key) => removed.push(key),
            CatalogEvent::Probe { .. } | CatalogEvent::Lost(_) => {}
        }
    }
    (put, removed, is_ok)
}
