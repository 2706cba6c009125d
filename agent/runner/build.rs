//! Builds the library that is preloaded into ranks, for the runner to carry inside it.

use std::{env, fs, path::PathBuf, process::Command};

const SOURCE: &str = "preload/finalize.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let library = PathBuf::from(variable("OUT_DIR")).join("finalize.so");
    // A static build has no way to make one, and runs ranks without it.
    if variable("CARGO_CFG_TARGET_ENV") != "gnu" {
        return fs::write(library, "").expect("cargo's folder can be written");
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        SOURCE,
        "--edition=2024",
        "--crate-type=cdylib",
        "-Cpanic=abort",
        "-Copt-level=s",
        "-Clto",
        "-Cstrip=symbols",
    ]);
    rustc.arg("--target").arg(variable("TARGET")).arg("-o").arg(library);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().is_ok_and(|status| status.success()), "cannot build {SOURCE}");
}
