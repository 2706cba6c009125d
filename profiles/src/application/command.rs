//! From a command line to a signature: which words are the application, and what the rest say.

use std::{os::unix::ffi::OsStrExt, path::Path};

use super::{AppId, Hint, Key, Signature, Traits};
use crate::{Bytes, Cores, Text};

/// By name, without a version, each with the flags after which its script is given inline.
const INTERPRETERS: [(&str, &[&str]); 17] = [
    ("sh", SHELL),
    ("bash", SHELL),
    ("dash", SHELL),
    ("zsh", SHELL),
    ("python", &["-c", "-m"]),
    ("pypy", &["-c", "-m"]),
    ("perl", &["-e", "-E"]),
    ("ruby", &["-e"]),
    ("node", &["-e"]),
    ("lua", &["-e"]),
    ("php", &["-r"]),
    ("julia", &["-e"]),
    ("Rscript", &["-e"]),
    ("R", &["-e"]),
    ("octave", &["--eval"]),
    ("java", &[]),
    ("tclsh", &[]),
];
const SHELL: &[&str] = &["-c", "-ec", "-lc", "-euc", "-exc", "-euxc"];
/// Programs that run the rest of their command line, after their own flags and numbers.
const WRAPPERS: [&str; 7] = ["env", "nice", "ionice", "time", "timeout", "stdbuf", "nohup"];
/// Flags of interpreters whose value is the next word, and is not the script.
const VALUED_FLAGS: [&str; 7] = ["-o", "-W", "-X", "-I", "-cp", "-classpath", "--threads"];
/// Suffixes that scale a number, as `sleep` and `head` read them.
const UNITS: [(&str, f64); 7] =
    [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("K", 1e3), ("M", 1e6), ("G", 1e9)];

/// What is known of the files that a command names.
pub trait Files {
    /// The hash of a program or a script.
    fn hash(&self, word: &Text) -> Option<[u8; 32]>;

    /// The size of an input.
    fn size(&self, path: &Path) -> Option<Bytes>;

    /// The size of them all.
    fn total(&self) -> Bytes;
}

/// The positions of the words that make a command's application.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    program: usize,
    script: Option<Script>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Script {
    File(usize),
    Inline(usize),
}

/// Words with their numbers taken out.
#[derive(Default)]
struct Outline {
    text: Vec<u8>,
    numbers: Vec<f32>,
}

impl Identity {
    pub fn of(command: &[Text]) -> Option<Self> {
        let is_wrapper = |word: &Text| WRAPPERS.map(str::as_bytes).contains(&stem(word));
        let is_setting = |word: &Text| {
            matches!(word.0.first(), Some(b'-' | b'0'..=b'9')) || word.0.contains(&b'=')
        };
        let wrapped = || command.iter().position(|word| !is_wrapper(word) && !is_setting(word));
        let program =
            command.first().filter(|word| is_wrapper(word)).and_then(|_| wrapped()).unwrap_or(0);
        let name = stem(command.get(program)?);
        let interpreter = INTERPRETERS.iter().find(|(known, _)| known.as_bytes() == name);
        let script = interpreter.and_then(|(_, inline)| Script::find(command, program, inline));
        Some(Self { program, script })
    }

    /// The words that name the application's files.
    pub fn files(self, command: &[Text]) -> impl Iterator<Item = &Text> {
        let script = match self.script {
            Some(Script::File(at)) => Some(&command[at]),
            _ => None,
        };
        [&command[self.program]].into_iter().chain(script)
    }

    /// An inline script is an argument too, so it is named only by its flag.
    fn name(self, command: &[Text]) -> String {
        let script = self.script.map(|script| match script {
            Script::File(at) => base_name(&command[at]),
            Script::Inline(at) if command[at - 1].0 == b"-m" => base_name(&command[at]),
            Script::Inline(at) => base_name(&command[at - 1]),
        });
        let program = base_name(&command[self.program]);
        let name = script.into_iter().fold(program, |program, script| program + " " + &script);
        name.chars().take(60).collect()
    }
}

impl Script {
    fn find(command: &[Text], program: usize, inline: &[&str]) -> Option<Self> {
        let is_one_of = |flags: &[&str], at: usize| {
            at > program && flags.iter().any(|flag| flag.as_bytes() == command[at].0)
        };
        (program + 1..command.len()).find_map(|at| {
            if is_one_of(inline, at - 1) {
                return Some(Self::Inline(at));
            }
            let is_flag = command[at].0.starts_with(b"-") || is_one_of(&VALUED_FLAGS, at - 1);
            (!is_flag).then_some(Self::File(at))
        })
    }
}

impl Signature {
    /// There is none for an empty command.
    pub fn of(
        command: &[Text],
        env: &[(Text, Text)],
        files: &impl Files,
        cores: Cores,
        hint: Option<Hint>,
    ) -> Option<Self> {
        let identity = Identity::of(command)?;
        let name = identity.name(command);
        let mut inline = Outline::default();
        if let Some(Script::Inline(at)) = identity.script {
            inline.add(&command[at], files);
        }
        let content = |word: &Text| files.hash(word).map_or_else(|| word.0.clone(), Vec::from);
        let code = identity.files(command).map(content).chain([inline.text.clone()]);
        let own_size = identity.files(command).filter_map(|word| files.size(word.as_path())).sum();

        let is_code = |word: &&Text| identity.files(command).any(|own| std::ptr::eq(own, *word));
        let variables = env.iter().flat_map(|(name, value)| [name, value]);
        let words = command.iter().filter(|word| !is_code(word)).chain(variables);
        let mut outline = Outline::default();
        words.clone().for_each(|word| outline.add(word, files));

        let traits = Traits {
            application: Some(AppId(Key::of(code))),
            lineage: Key::of([name.as_bytes(), &inline.text]),
            shape: Key::of([&outline.text]),
            arguments: Key::of(words.map(|word| &word.0)),
            numbers: std::array::from_fn(|index| outline.numbers.get(index).map_or(0.0, |n| *n)),
            input: files.total() - own_size,
            cores,
            hint,
        };
        Some(Self { name: name.into(), traits })
    }
}

impl Outline {
    /// A word may be a whole script, so it is split wherever a file's name could start or end.
    fn add(&mut self, word: &Text, files: &impl Files) {
        let is_input = |piece: &[u8]| files.size(Text(piece.into()).as_path()).is_some();
        let is_separator = |byte: &u8| byte.is_ascii_whitespace() || b"=<>|;'\"(),".contains(byte);
        let pieces: Vec<&[u8]> =
            if is_input(&word.0) { vec![&word.0] } else { word.0.split(is_separator).collect() };
        for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
            if is_input(piece) {
                self.text.push(1)
            } else {
                self.add_without_digits(piece)
            }
            self.text.push(0);
        }
    }

    /// Digits inside a name, as in `out17.gz`, are dropped. Those that start one are a quantity.
    fn add_without_digits(&mut self, mut piece: &[u8]) {
        if let Some((number, length)) = leading_number(piece) {
            let unit = UNITS.iter().find(|(name, _)| name.as_bytes() == &piece[length..]);
            let (suffix, factor) = unit.copied().unwrap_or(("", 1.0));
            self.numbers.push((number * factor).clamp(1e-3, 1e30).ln() as f32);
            self.text.push(b'#');
            piece = &piece[length + suffix.len()..];
        }
        self.text.extend(piece.iter().filter(|byte| !byte.is_ascii_digit()));
    }
}

/// The number in `12`, `0.5s`, `1e6`, `-9` or `-j4`, and where it ends.
fn leading_number(piece: &[u8]) -> Option<(f64, usize)> {
    const LONGEST: usize = 24;
    let start = piece.iter().position(u8::is_ascii_digit)?;
    if !matches!(piece[..start], [] | [b'-'] | [b'-', _]) {
        return None;
    }
    let parse = |end: usize| str::from_utf8(&piece[start..end]).ok()?.parse().ok();
    (start + 1..=piece.len().min(start + LONGEST)).rev().find_map(|end| Some((parse(end)?, end)))
}

fn base_name(word: &Text) -> String {
    word.as_path().file_name().unwrap_or(word.as_os_str()).to_string_lossy().into()
}

/// `python` for `/usr/bin/python3.11`.
fn stem(word: &Text) -> &[u8] {
    let name = word.as_path().file_name().unwrap_or_default().as_bytes();
    let length = name.iter().rposition(|byte| !byte.is_ascii_digit() && *byte != b'.');
    &name[..length.map_or(0, |last| last + 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names and contents.
    struct Folder<'a>(&'a [(&'a str, &'a str)]);

    impl Folder<'_> {
        fn content(&self, path: &Path) -> Option<&str> {
            self.0.iter().find(|(name, _)| Path::new(name) == path).map(|(_, content)| *content)
        }

        fn sign(&self, words: &[&str]) -> Signature {
            let command: Vec<Text> = words.iter().copied().map(Text::from).collect();
            Signature::of(&command, &[], self, Cores::ONE, None).unwrap()
        }
    }

    impl Files for Folder<'_> {
        fn hash(&self, word: &Text) -> Option<[u8; 32]> {
            Some(blake3::hash(self.content(word.as_path())?.as_bytes()).into())
        }

        fn size(&self, path: &Path) -> Option<Bytes> {
            Some(Bytes(self.content(path)?.len() as u64))
        }

        fn total(&self) -> Bytes {
            self.0.iter().map(|(_, content)| Bytes(content.len() as u64)).sum()
        }
    }

    #[test]
    fn an_application_is_named_by_its_program_and_script() {
        for (words, name) in [
            (&["gzip", "-9", "big.txt"][..], "gzip"),
            (&["/usr/bin/python3.11", "-W", "error", "-u", "src/fit.py", "7"], "python3.11 fit.py"),
            (&["python3", "-m", "pytest", "tests"], "python3 pytest"),
            (&["sh", "-c", "echo secret"], "sh -c"),
            (&["env", "A=1", "timeout", "5s", "perl", "x.pl"], "perl x.pl"),
            (&["env"], "env"),
            (&["python3"], "python3"),
        ] {
            assert_eq!(&*Folder(&[]).sign(words).name, name);
        }
    }

    #[test]
    fn two_scripts_are_two_applications_and_an_edited_one_keeps_its_lineage() {
        let first = Folder(&[("a.py", "one")]).sign(&["python3", "a.py"]).traits;
        let other = Folder(&[("b.py", "two")]).sign(&["python3", "b.py"]).traits;
        let edited = Folder(&[("a.py", "three")]).sign(&["python3", "a.py"]).traits;
        let renamed = Folder(&[("c.py", "one")]).sign(&["python3", "c.py"]).traits;
        assert!(first.application != other.application && first.lineage != other.lineage);
        assert!(first.application != edited.application && first.lineage == edited.lineage);
        assert_eq!((first.application, first.input), (renamed.application, Bytes::ZERO));
    }

    #[test]
    fn a_unit_scales_its_number() {
        let [plain, hour] = ["3600", "1h"].map(|time| Folder(&[]).sign(&["sleep", time]).traits);
        assert_eq!((plain.shape, plain.numbers), (hour.shape, hour.numbers));
    }

    #[test]
    fn numbers_and_the_names_of_inputs_are_not_part_of_the_shape() {
        let small = Folder(&[("a", "x")]).sign(&["sh", "-c", "xz -1 <a >out1; sleep 0.5"]).traits;
        let large =
            Folder(&[("b", "xxx")]).sign(&["sh", "-c", "xz -9 <b >out22; sleep 1e2"]).traits;
        assert_eq!((small.application, small.shape), (large.application, large.shape));
        assert_ne!(small.arguments, large.arguments);
        assert_eq!(large.numbers.map(|log| log.exp().round()), [9.0, 100.0, 1.0, 1.0]);
        assert_ne!(small.lineage, Folder(&[]).sign(&["sh", "-c", "make"]).traits.lineage);
    }
}
