//! What a job is: its names, what it asks for, and how a try at it ends.

mod batch;
mod checkpoint;
mod crew;
mod ending;
mod id;
mod outcome;
mod part;
mod passage;
mod spec;
mod task_set;

pub use batch::{Batch, Closure, Repeat, Returns};
pub use checkpoint::{Checkpoint, Checkpointer, CheckpointerError, Checkpointing, Resumption};
pub use crew::{Arrival, Crew};
pub use ending::Ending;
pub use id::{AttemptId, Digest, JobId, User};
pub use outcome::Outcome;
pub use part::{Endpoint, Lap, Part, Product, Sequel, Supply};
pub use passage::{Members, Passage};
pub(crate) use spec::is_zero;
pub use spec::{JobSpec, Needs, Sbatch, SpecError, Stakes, Task, TaskRole};
pub use task_set::{TaskSet, TaskSetError};
