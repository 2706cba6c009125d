//! What a job's program implies of its node.

use std::fs;

use crate::harness::{Lab, set_mode};

#[test]
fn a_binary_that_is_sent_requires_its_architecture_and_libraries() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    let mut shell = fs::read("/bin/sh").unwrap();
    lab.write("shell", &shell);
    a.sord("run -- ./shell -c true").says(125, "`./shell` is not executable");
    set_mode(&lab.work("shell"), 0o755);
    let job = a.sord("run --json -- ./shell -c true").json();
    let required = job["require"].to_string();
    assert!(
        required.contains("arch=") && required.contains("library=libc.so.6@GLIBC_"),
        "{required}"
    );

    let name = shell.windows(9).position(|bytes| bytes == b"libc.so.6").unwrap();
    shell[name + 3] = b'Q';
    lab.write("shell", &shell);
    a.sord("run -- ./shell").says(125, "has no library libQ.so.6");
}

#[test]
fn a_script_requires_its_interpreter() {
    let lab = Lab::new();
    let (a, _b) = lab.pair("");
    lab.write_program("fit", "#!/usr/bin/env -S rare-language --fast\n");
    a.sord("run -- ./fit").says(125, "has no program rare-language");
    lab.write_program("fit", "#!/bin/sh\r\ntrue\r\n");
    a.sord("run -- ./fit").says(125, "Windows line endings");
}

#[test]
fn a_virtualenv_is_used_where_it_is_shared_and_never_swapped_for_the_system() {
    let lab = Lab::new();
    let a = lab.found("a", "");
    lab.write("../venv/pyvenv.cfg", "");
    lab.write_program("../venv/bin/date", "#!/bin/sh\necho the environment on $SORD_NODE\n");
    let activated = format!("{}:/usr/bin:/bin", lab.path("venv/bin").display());
    let run = || a.sord("run -- date").env("PATH", &activated);
    run().says(125, "which no node shares");

    let _b = lab.join(&a, "b", &format!("--share {}", lab.path("venv").display()));
    assert_eq!(run().text(), "the environment on b");
}
