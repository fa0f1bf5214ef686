//! The mirroring rules of farside.
