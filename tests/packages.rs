//! What is in `deploy`, as far as it can be tried with no service manager running.

use std::process::Command;

use crate::harness::{Lab, project};

#[test]
#[ignore = "needs root, dpkg-dev, systemd, groff, fish and zsh"]
fn the_package_installs_and_its_units_man_page_and_completions_are_sound() {
    let lab = Lab::new();
    let mut check = Command::new("unshare");
    check.args(["--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child", "bash"]);
    check.arg(project().join("tests/deploy/package.sh")).arg(&lab.node("a").program);
    let output = check.current_dir(lab.work("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
