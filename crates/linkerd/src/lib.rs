//! Linkerd's Link, labels and transport header.
