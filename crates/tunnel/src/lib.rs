//! Certificates, mutual TLS and streams between farside gateways.

pub mod certs;
