//! The rules by which the program's files may import each other. Test code is exempt.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// A module's path from the crate's root, or any other path as it is written.
type Names = Vec<String>;

/// The paths that each file names in a `use`, or after `crate::`.
struct Sources(BTreeMap<Names, Vec<Names>>);

impl Sources {
    fn of_program() -> Self {
        let mut sources = Self(BTreeMap::new());
        sources.read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
        sources
    }

    fn read(&mut self, folder: &Path, module: Names) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let own = [module.clone(), vec![stem.into()]].concat();
            if path.is_dir() {
                self.read(&path, own);
            } else if path.extension().is_some_and(|it| it == "rs") && !is_test(stem) {
                let own = if ["mod", "main"].contains(&stem) { module.clone() } else { own };
                self.0.insert(own, paths_in(&fs::read_to_string(&path).unwrap()));
            }
        }
    }

    /// The file that defines what `path` names in `module`. `None` for another crate's.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Names> {
        let mut here = module.to_vec();
        for (position, name) in path.iter().enumerate() {
            let child = [&here[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => here.clear(),
                "super" => drop(here.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => here = child,
                _ if position == 0 => return None,
                _ => {
                    let mut uses = self.0[&here].iter();
                    let passed_on = uses.find(|it| it.last() == Some(name) && it[..] != *path);
                    return passed_on.map_or(Some(here.clone()), |it| self.resolve(&here, it));
                }
            }
        }
        Some(here)
    }

    /// A `mod.rs` stands for its whole folder, so what it takes from there does not count.
    fn imports(&self, module: &Names) -> Vec<Names> {
        let files = self.0[module].iter().filter_map(|path| self.resolve(module, path));
        files.filter(|file| !file.starts_with(module)).collect()
    }

    /// Files of which each imports the next, and the last one the first.
    fn circles(&self) -> Vec<String> {
        let mut left = BTreeMap::from_iter(self.0.keys().map(|file| (file, self.imports(file))));
        loop {
            let is_in_circle = |file: &Names, imports: &[Names]| {
                imports.iter().any(|other| left.contains_key(other))
                    && left.values().any(|others| others.contains(file))
            };
            match left.iter().find(|(file, imports)| !is_in_circle(file, imports)) {
                Some((&file, _)) => left.remove(file),
                None => return left.keys().map(|file| file.join("::")).collect(),
            };
        }
    }
}

fn is_test(stem: &str) -> bool {
    ["tests", "properties"].contains(&stem)
}

fn paths_in(source: &str) -> Vec<Names> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = Vec::from_iter(code.lines().map(|line| line.split("//").next().unwrap())).join(" ");
    let trees = code.split(" use ").skip(1).filter_map(|rest| Some(rest.split_once(';')?.0));
    let inline = code.match_indices("crate::").map(|(start, _)| {
        let is_in_path = |it: char| it.is_alphanumeric() || "_:".contains(it);
        code[start..].split(|it| !is_in_path(it)).next().unwrap()
    });
    trees.chain(inline.filter(|path| !path.ends_with(':'))).flat_map(leaves).collect()
}

/// `a::{b, c::d}` is `a::b` and `a::c::d`.
fn leaves(tree: &str) -> Vec<Names> {
    let (mut prefixes, mut all) = (vec![String::new()], Vec::new());
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let name = piece.trim_end_matches(['{', '}', ',']).split_whitespace().next();
        let path = format!("{}{}", prefixes.last().unwrap(), name.unwrap_or_default());
        if piece.ends_with('{') {
            prefixes.push(path);
        } else if name.is_some() {
            all.push(path.split("::").map(String::from).collect());
        }
        if piece.ends_with('}') && prefixes.len() > 1 {
            prefixes.pop();
        }
    }
    all
}

#[test]
fn each_folder_imports_only_those_that_main_lists_before_it() {
    let main = include_str!("../../src/main.rs");
    let place = |file: &Names| main.find(&format!("mod {};", file[0])).unwrap();
    let sources = Sources::of_program();
    for file in sources.0.keys().filter(|file| !file.is_empty()) {
        for other in sources.imports(file) {
            assert!(place(&other) <= place(file), "{file:?} imports {other:?}");
        }
    }
}

#[test]
fn no_files_import_each_other() {
    assert_eq!(Sources::of_program().circles(), [""; 0]);
}

#[test]
fn a_circle_is_found_through_the_names_that_a_folder_passes_on() {
    let files = [
        ("", "mod a; mod b; mod c; pub use a::A; pub use b::{B, Other as C};"),
        ("a", " use std::fmt; use super::{B, c};"),
        ("b", "fn f() -> crate::A {}"),
        ("c", "#[cfg(test)]\nmod tests { use crate::A; }"),
    ];
    let file = |(name, source): (&str, _)| {
        (name.split_whitespace().map(String::from).collect(), paths_in(source))
    };
    assert_eq!(Sources(files.map(file).into()).circles(), ["a", "b"]);
}
