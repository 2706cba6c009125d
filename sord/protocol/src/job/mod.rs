//! What a job is: its names, what it asks for, and how a try at it ends.

mod id;
mod outcome;
mod spec;

pub use id::{AttemptId, Digest, JobId, User};
pub use outcome::{Ending, Outcome};
pub use spec::{JobSpec, Needs, SpecError, Task};
