//! What a job is: its names, what it asks for, and how a try at it ends.

mod batch;
mod checkpoint;
mod id;
mod outcome;
mod spec;
mod task_set;

pub use batch::{Batch, Closure, Repeat, Returns};
pub use checkpoint::{Checkpoint, Checkpointer, CheckpointerError, Checkpointing, Resumption};
pub use id::{AttemptId, Digest, JobId, User};
pub use outcome::{Ending, Outcome};
pub(crate) use spec::is_zero;
pub use spec::{JobSpec, Needs, SpecError, Stakes, Task};
pub use task_set::{TaskSet, TaskSetError};
