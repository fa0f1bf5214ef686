//! Every test that needs clusters. They are one program so that they can share the lab.

mod databases;
mod inspect;
mod gateway;
mod linkerd;
mod mirroring;
mod setup;
mod walkthrough;
