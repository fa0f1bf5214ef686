//! Mirrors Kubernetes Services, down to each StatefulSet pod, between clusters.

fn main() {}
