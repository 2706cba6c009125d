//! A node's disk fills, and no more is lost than has to be.

use std::{fs, io, path::PathBuf, process::Command};

use crate::harness::{Lab, Node, eventually, processes_with};

/// A file system of 100 MiB over a node's state folder. Declare it before the node is started.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn under(node: &Node) -> Self {
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", "size=100m,mode=700", "small"]).arg(&node.state);
        assert!(mount.status().unwrap().success());
        Self(node.state.clone())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_disk_that_is_full_for_a_while_loses_no_file_or_output_and_its_filler_is_stopped() {
    let lab = Lab::new();
    let a = lab.found("a", "--cores 0");
    let b = lab.node("b");
    let disk = SmallDisk::under(&b);
    let b = b.joined(&a.sord("invite").text()).started("");
    a.await_pool(&["a", "b"]);

    for (file, last_words) in [("quiet", "true"), ("loud", "echo two")] {
        let script = format!("echo kept >{file}; echo >&2; sleep 2; {last_words}");
        let id = a.sord("submit").script(&script).text();
        eventually("it has started", || !a.sord("logs").arg(&id).exits(0).stderr.is_empty());
        let mut filler = fs::File::create(disk.0.join("filler")).unwrap();
        io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
        eventually("its command has ended", || processes_with(&script) == 0);
        filler.set_len(0).unwrap();
        a.sord("wait").arg(&id).exits(0);
        a.sord("fetch").arg(&id).exits(0);
        assert_eq!(lab.read(file), "kept\n");
        assert_eq!(a.sord("logs").arg(&id).text() == "two", file == "loud");
    }

    eventually("it bids again", || a.sord("bid").output().status.success());
    let script = "echo kept >early; while head -c 2M /dev/zero >>large; do sleep 0.02; done; false";
    a.sord("run").script(script).says(137, "filling its node's disk");
    assert!(lab.read("early") == "kept\n" && !lab.work("large").exists(), "{}", b.log());
}
