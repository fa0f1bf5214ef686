//! Every test that needs clusters. They are one program so that they can share the lab.

mod databases;
mod gateway;
mod inspect;
mod linkerd;
mod mirroring;
mod setup;
mod walkthrough;
