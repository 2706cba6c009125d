//! What Slurm does for a batch script as it starts: its variables, and the files for its output.

use std::{
    env,
    fs::{self, File},
    io,
    path::Path,
    process::Command,
};

use sord_protocol::Sbatch;

use super::Step;

/// What Slurm puts for the task of a job that is no array.
const NO_TASK: u32 = u32::MAX - 1;

pub(super) fn prepare(command: &mut Command, sbatch: &Sbatch, task: Option<u32>) -> io::Result<()> {
    let variable = |name: &str| {
        let value = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value);
        value.unwrap_or_default().to_string_lossy().into_owned()
    };
    let [whole, node, user, name] =
        ["SORD_JOB", "SORD_NODE", "USER", "SLURM_JOB_NAME"].map(variable);
    let own = task.map_or(whole.clone(), |task| format!("{whole}_{task}"));
    let meaning = |letter| match letter {
        'A' => Some(whole.clone()),
        'a' => Some(task.unwrap_or(NO_TASK).to_string()),
        'j' | 'J' => Some(own.clone()),
        'N' => Some(node.clone()),
        'n' | 't' => Some("0".into()),
        's' => Some("batch".into()),
        'u' => Some(user.clone()),
        'x' => Some(name.clone()),
        _ => None,
    };
    let [output, error] =
        [&sbatch.output, &sbatch.error].map(|it| it.as_deref().map(|it| expand(it, meaning)));
    let stdout = output.as_deref().map(|path| open(path, sbatch.appends)).transpose()?;
    let stderr = match error.filter(|error| Some(error) != output.as_ref()) {
        Some(path) => Some(open(&path, sbatch.appends)?),
        None => stdout.as_ref().map(File::try_clone).transpose()?,
    };
    if let Some(file) = stdout {
        command.stdout(file);
    }
    if let Some(file) = stderr {
        command.stderr(file);
    }

    command.envs(["SLURM_JOB_ID", "SLURM_JOBID"].map(|key| (key, &own)));
    command.envs(["SLURM_JOB_NODELIST", "SLURMD_NODENAME"].map(|key| (key, &node)));
    command
        .env("SLURM_JOB_USER", &user)
        .envs(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"].map(|key| (key, "0")));
    if let Some(task) = task {
        command.env("SLURM_ARRAY_JOB_ID", &whole).env("SLURM_ARRAY_TASK_ID", task.to_string());
    }
    if command.get_envs().all(|(key, _)| key != "SLURM_SUBMIT_DIR") {
        command.env("SLURM_SUBMIT_DIR", env::current_dir()?);
    }
    Ok(())
}

/// A folder that its user had made for it need not have come along.
fn open(path: &str, appends: bool) -> io::Result<File> {
    let folder = Path::new(path).parent().map_or(Ok(()), fs::create_dir_all);
    let file =
        || File::options().create(true).write(true).append(appends).truncate(!appends).open(path);
    folder.and_then(|()| file()).step(format_args!("write to {path:.200}"))
}

/// A width after the `%` pads a number with zeros. A backslash turns all patterns off.
fn expand(pattern: &str, meaning: impl Fn(char) -> Option<String>) -> String {
    const WIDEST: usize = 10;
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let (mut name, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let (digits, after) =
            after.split_at(after.find(|it: char| !it.is_ascii_digit()).unwrap_or(after.len()));
        let letter = after.chars().next();
        let value = letter
            .and_then(|letter| if letter == '%' { Some("%".into()) } else { meaning(letter) });
        rest = if value.is_some() { &after[1..] } else { after };
        name += before;
        name += &match value {
            Some(value) if value.parse::<u32>().is_ok() => {
                format!("{value:0>0$}", digits.parse().unwrap_or(0).min(WIDEST))
            }
            Some(value) => value,
            None => format!("%{digits}"),
        };
    }
    name + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_to_slurm() {
        let meaning = |letter| {
            [('a', "7"), ('x', "fit")].iter().find(|it| it.0 == letter).map(|it| it.1.to_string())
        };
        for (pattern, name) in [
            ("%x-%a.out", "fit-7.out"),
            ("%4a%4x", "0007fit"),
            ("100%%-%q%", "100%-%q%"),
            ("\\%a", "%a"),
            ("%99a%é", "0000000007%é"),
        ] {
            assert_eq!(expand(pattern, meaning), name);
        }
    }
}
