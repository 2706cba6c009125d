//! Finding a script's directives, as `sbatch` does.

use std::fmt;

use anyhow::{Context, Result, ensure};

const MARK: &str = "#SBATCH";

#[derive(Debug, PartialEq)]
pub(super) struct Directive {
    line: usize,
    /// With its dashes.
    pub(super) option: String,
    pub(super) value: Option<String>,
    /// As it was written, but for quotes.
    text: String,
}

/// They end at the first command. Also gives remarks on the rest of the script.
pub(super) fn read(text: &str) -> Result<(Vec<Directive>, Vec<String>)> {
    let (mut directives, mut remarks, mut has_begun) = (Vec::new(), Vec::new(), false);
    let mut missing = vec![
        ("srun", "run its program directly, or submit that with --ranks"),
        ("module", "a job gets a clean environment, and --env adds to it"),
    ];
    for (line, text) in (1..).zip(text.lines()) {
        let start = text.trim_start();
        match text.strip_prefix(MARK) {
            Some(_) if has_begun => remarks.push(format!("line {line}: this directive comes after a command, so it is ignored, as Slurm would")),
            Some(rest) => directives.extend(on_a_line(line, rest).with_context(|| format!("line {line}"))?),
            None if start.starts_with(MARK) => remarks.push(format!("line {line}: this directive is indented, so it is ignored, as Slurm would")),
            None => has_begun |= !start.is_empty() && !start.starts_with('#'),
        }
        let used =
            missing.extract_if(.., |(command, _)| !start.starts_with('#') && calls(start, command));
        remarks.extend(used.map(|(command, remedy)| {
            format!(
                "line {line}: `{command}` is Slurm's or the site's, and will not work; {remedy}"
            )
        }));
    }
    Ok((directives, remarks))
}

/// Whether a line of shell seems to run this command.
fn calls(line: &str, command: &str) -> bool {
    let is_before_it = |word: &&str| {
        word.contains('=') || ["time", "do", "then", "else", "exec", "if"].contains(word)
    };
    let mut programs = line
        .split([';', '&', '|', '('])
        .filter_map(|part| part.split_whitespace().find(|word| !is_before_it(word)));
    programs.any(|program| program == command || (program, command) == ("ml", "module"))
}

fn on_a_line(line: usize, text: &str) -> Result<Vec<Directive>> {
    ensure!(!text.contains(['“', '”', '‘', '’']), "write straight quotes for the curly ones");
    let mut directives: Vec<Directive> = Vec::new();
    for word in words(text)? {
        if let Some(last) =
            directives.last_mut().filter(|it| it.value.is_none() && !word.starts_with('-'))
        {
            last.text = format!("{} {word}", last.text);
            last.value = Some(word);
            continue;
        }
        ensure!(
            word.starts_with('-'),
            "`{}` is not an option, which starts with a plain dash",
            word.escape_debug()
        );
        let (option, value) = match word.starts_with("--") {
            true => {
                word.split_once('=').map_or((&*word, None), |(option, value)| (option, Some(value)))
            }
            false => word.split_at_checked(2).map_or((&*word, None), |(option, value)| {
                (option, Some(value).filter(|it| !it.is_empty()))
            }),
        };
        directives.push(Directive {
            line,
            option: option.into(),
            value: value.map(String::from),
            text: word.clone(),
        });
    }
    Ok(directives)
}

/// Quotes and backslashes hold a word together, and a bare `#` begins a comment.
fn words(text: &str) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote, mut letters) =
        (Vec::new(), None::<String>, None, text.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => word.get_or_insert_default().extend(letters.next()),
            _ if quote == Some(letter) => quote = None,
            _ if quote.is_some() => word.get_or_insert_default().push(letter),
            '"' | '\'' => (quote, word) = (Some(letter), Some(word.unwrap_or_default())),
            '#' => break,
            _ if letter.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(letter),
        }
    }
    ensure!(quote.is_none(), "a quote is not closed");
    Ok(words.into_iter().chain(word).collect())
}

impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: `{:.200}`", self.line, self.text.replace(char::is_control, "?"))
    }
}
