//! The manual is true: its commands run, its links lead somewhere, and its reference is current.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::harness::{Lab, project};

/// The README comes first, since it makes the pool that the other pages use.
fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(project().join("docs")).unwrap().map(|page| page.unwrap().path());
    let mut pages: Vec<_> =
        docs.filter(|page| page.extension().is_some_and(|it| it == "md")).collect();
    pages.sort();
    pages.insert(0, project().join("README.md"));
    pages.into_iter().map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

/// A page as a script for `stage.sh`. A `sh` block runs on lab-1. In a `console` block, each line with a
/// prompt runs on the host that it names. A `bash` block needs more than a test has, and is left out.
fn script_of(page: &str) -> String {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let typed = |line: &str| {
        let (host, command) = line.split_once("$ ").filter(|(host, _)| !host.contains(' '))?;
        Some(format!("on '{host}' '{}'\n", command.replace('\'', r"'\''")))
    };
    let scripts = blocks.map(|(kind, text)| match kind {
        "sh" => text.to_owned(),
        "console" => text.lines().filter_map(typed).collect(),
        _ => String::new(),
    });
    scripts.collect()
}

#[test]
#[ignore = "needs root, iproute2, curl, jq, python3 and MPICH"]
fn its_commands_run_on_new_machines_with_empty_home_folders() {
    let lab = Lab::new().open_to_other_users();
    ["gateway", "meta-scheduler", "mpi"].into_iter().for_each(|example| lab.take_example(example));
    let script: String = pages().iter().map(|(_, page)| script_of(page)).collect();
    assert!(script.matches("sord ").count() > 30, "{script}");
    lab.write("stage.sh", include_str!("stage.sh"));
    lab.write("manual.sh", script);
    let stage = "unshare --net --pid --fork --mount-proc --kill-child bash stage.sh manual.sh";
    let output = lab.node("stage").other_program(stage).env("LAB", lab.path("")).output();
    let said = String::from_utf8_lossy(&output.stderr);
    let last: Vec<_> = said.lines().rev().take(40).collect();
    assert!(output.status.success(), "{}", Vec::from_iter(last.into_iter().rev()).join("\n"));
}

#[test]
fn its_links_lead_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().chars();
        let kept = kept.filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split_once(')'));
        for (link, _) in links.filter(|(link, _)| !link.starts_with("https://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.with_file_name(Path::new(file)) };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == section)
            };
            let leads_somewhere = target.exists() && (section.is_empty() || has_section());
            assert!(leads_somewhere, "{}: {link}", page.display());
        }
    }
}

#[test]
fn its_reference_of_commands_is_current() {
    let generated = Lab::new().node("a").sord("generate markdown").text();
    let written = fs::read_to_string(project().join("docs/commands.md")).unwrap();
    assert!(written.trim() == generated, "run `sord generate markdown > docs/commands.md`");
}
