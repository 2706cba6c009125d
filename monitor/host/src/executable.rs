//! What a program file needs of the machine that runs it.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use object::{
    Endianness, ReadCache, elf,
    read::elf::{FileHeader, SectionTable},
};

type Elf = elf::FileHeader64<Endianness>;
type Sections<'a> = SectionTable<'a, Elf, &'a ReadCache<File>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Executable {
    Binary {
        arch: Option<&'static str>,
        /// Each as `name`, or as `name@version` for a symbol version.
        libraries: Vec<String>,
        /// Whether it says where to find libraries, so that they need not be the system's.
        has_own_path: bool,
    },
    /// The words of its `#!` line.
    Script(Vec<String>),
    Other,
}

impl Executable {
    pub fn inspect(path: &Path) -> io::Result<Self> {
        let mut start = Vec::new();
        File::open(path)?.take(256).read_to_end(&mut start)?;
        if let Some(line) = start.strip_prefix(b"#!") {
            let line =
                String::from_utf8_lossy(line.split(|byte| *byte == b'\n').next().unwrap_or(line));
            // A carriage return is kept, because the kernel takes it as part of the name.
            let words = line.split([' ', '\t']).filter(|word| !word.is_empty());
            return Ok(Self::Script(words.map(str::to_owned).collect()));
        }
        Ok(binary(&ReadCache::new(File::open(path)?)).unwrap_or(Self::Other))
    }
}

/// The symbol versions that a library defines.
pub(crate) fn versions_defined(path: &Path) -> Option<Vec<String>> {
    let data = &ReadCache::new(File::open(path).ok()?);
    let (_, endian, sections) = open(data).ok()?;
    let (mut definitions, link) = sections.gnu_verdef(endian, data).ok()??;
    let strings = sections.strings(endian, data, link).ok()?;
    let mut versions = Vec::new();
    while let Some((_, mut names)) = definitions.next().ok()? {
        versions.push(text(names.next().ok()??.name(endian, strings).ok()?));
    }
    Some(versions)
}

fn binary(data: &ReadCache<File>) -> object::Result<Executable> {
    let (header, endian, sections) = open(data)?;
    let arch = match header.e_machine(endian) {
        elf::EM_X86_64 => Some("x86_64"),
        elf::EM_AARCH64 => Some("aarch64"),
        elf::EM_RISCV => Some("riscv64"),
        elf::EM_PPC64 => Some("powerpc64"),
        _ => None,
    };
    let table = sections.dynamic_table(endian, data)?;
    let has_own_path =
        table.iter().any(|entry| matches!(entry.tag, elf::DT_RUNPATH | elf::DT_RPATH));
    let needed = table.iter().filter(|entry| entry.tag == elf::DT_NEEDED);
    let mut libraries: Vec<String> =
        needed.map(|entry| table.string(entry).map(text)).collect::<Result<_, _>>()?;

    if let Some((mut needs, link)) = sections.gnu_verneed(endian, data)? {
        let strings = sections.strings(endian, data, link)?;
        while let Some((need, mut versions)) = needs.next()? {
            let library = text(need.file(endian, strings)?);
            while let Some(version) = versions.next()? {
                libraries.push(format!("{library}@{}", text(version.name(endian, strings)?)));
            }
        }
    }
    Ok(Executable::Binary { arch, libraries, has_own_path })
}

fn open(data: &ReadCache<File>) -> object::Result<(&Elf, Endianness, Sections<'_>)> {
    let header = Elf::parse(data)?;
    let endian = header.endian()?;
    Ok((header, endian, header.sections(endian, data)?))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use sord_profiles::{Installed, Item};

    use super::*;
    use crate::{Root, Scanner};

    #[test]
    fn this_machine_has_all_that_its_own_shell_needs() {
        let Executable::Binary { arch, libraries, .. } =
            Executable::inspect(Path::new("/bin/sh")).unwrap()
        else {
            panic!("the shell is a binary")
        };
        assert_eq!(arch, Some(std::env::consts::ARCH));
        assert!(!libraries.is_empty());
        let inventory = Scanner::new(Root::default()).scan().unwrap();
        for library in &libraries {
            assert_ne!(inventory.has(Item::Library(library)), Some(false), "{library}");
        }
        assert_eq!(inventory.has(Item::Library("libc.so.6@GLIBC_9.99")), Some(false));
        assert_eq!(inventory.has(Item::Program("sh")), Some(true));
    }

    #[test]
    fn a_script_names_its_interpreter() {
        let (root, _folder) =
            Root::with(&[("fit", "#! /usr/bin/env  python3\nprint(1)\n"), ("notes", "hello")]);
        let words = ["/usr/bin/env", "python3"].map(String::from).to_vec();
        assert_eq!(Executable::inspect(&root.join("fit")).unwrap(), Executable::Script(words));
        assert_eq!(Executable::inspect(&root.join("notes")).unwrap(), Executable::Other);
    }
}
