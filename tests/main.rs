//! Black-box tests: real agents and real jobs, driven through the `sord` binary and its HTTP API.
//!
//! Those that need root or another program are ignored by default, and `.ci/run` runs them.

#![cfg(test)]

mod accounting;
mod api;
mod arrays;
mod bidding;
mod booking;
mod chaos;
mod checkpoints;
mod confinement;
mod damage;
mod dashboard;
mod demo;
mod disk;
mod doctor;
mod federation;
mod files;
mod harness;
mod integrity;
mod joining;
mod laptop;
mod learning;
mod limits;
mod machines;
mod manual;
mod mpi;
mod multicast;
mod negotiating;
mod networks;
mod packages;
mod programs;
mod prometheus;
mod restarts;
mod running;
mod schedulers;
mod simulating;
mod workflows;
