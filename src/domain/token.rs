//! What a token may do.

words! {
    pub enum Scope {
        /// See runs, decisions, queues and their output.
        Read = "read",
        /// Start named loops, and follow the runs it started.
        Start = "start",
        /// Answer decisions, and pause, resume, cancel and guide runs.
        Decide = "decide",
        Wakes = "wakes",
        /// Act as a worker.
        Work = "work",
        /// Everything, which includes running any command.
        Admin = "admin",
    }
}
