//! A stream's target is refused, or is safe to log and means the same when written again.

#![no_main]

use farside_tunnel::Target;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(target) = Target::decode(bytes) else { return };
    assert!(!format!("{target:?}").contains('\\'), "a name needs escaping: {target:?}");
    assert_eq!(target.encode().and_then(|bytes| Target::decode(&bytes)), Ok(target));
});
