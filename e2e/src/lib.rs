//! End-to-end tests of farside on real clusters.
