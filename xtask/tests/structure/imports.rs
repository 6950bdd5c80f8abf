//! Finds modules that use each other. A module includes those inside it, so circles are among siblings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name that `use` brings in stands for, as written.
    imports: BTreeMap<String, Segments>,
    /// Every path that it writes.
    mentions: Vec<Segments>,
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

/// One line for each group of modules that reach each other, with the uses among them.
pub(crate) fn circles(root: &Path) -> Vec<String> {
    let mut modules = Crate::default();
    modules.add(&[], parse(root), root.parent().unwrap());
    let edges = modules.edges();
    let reach = |start: &String| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(from) = next.pop() {
            let targets = edges
                .keys()
                .filter(|edge| edge.0 == from)
                .map(|edge| edge.1.clone());
            next.extend(targets.filter(|to| seen.insert(to.clone())));
        }
        seen
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for ((from, to), example) in edges
        .iter()
        .filter(|((from, to), _)| reach(to).contains(from))
    {
        let first = reach(from)
            .into_iter()
            .find(|other| reach(other).contains(from));
        groups
            .entry(first)
            .or_default()
            .push(format!("\n  {from} -> {to} ({example})"));
    }
    groups.into_values().map(|uses| uses.concat()).collect()
}

fn parse(file: &Path) -> Vec<Item> {
    syn::parse_file(&fs_err::read_to_string(file).unwrap())
        .unwrap()
        .items
}

impl Crate {
    fn add(&mut self, path: &[String], items: Vec<Item>, directory: &Path) {
        let mut module = Module::default();
        for item in items {
            let tokens = item.to_token_stream();
            if is_for_tests(tokens.clone()) {
                continue;
            }
            match item {
                Item::Mod(inner) => {
                    let name = inner.ident.to_string();
                    let inside = directory.join(&name);
                    let items = inner.content.map(|(_, items)| items).unwrap_or_else(|| {
                        let files = [inside.with_extension("rs"), inside.join("mod.rs")];
                        parse(files.iter().find(|file| file.exists()).unwrap())
                    });
                    self.add(&[path, &[name]].concat(), items, &inside);
                }
                Item::Use(import) => module.import(Vec::new(), import.tree),
                _ => module.scan(tokens),
            }
        }
        self.0.insert(path.to_vec(), module);
    }

    /// The module that defines what `path` names in the module `at`; `None` for another crate.
    fn resolve(&self, at: &[String], path: &[String]) -> Option<Segments> {
        let mut current = at.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&current, std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => current.clear(),
                "super" => drop(current.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => current = child,
                _ => {
                    return match self.0[&current].imports.get(segment) {
                        Some(target) if target[0] == *segment => None,
                        Some(target) => {
                            self.resolve(&current, &[target, &path[index + 1..]].concat())
                        }
                        None => (index > 0).then_some(current),
                    };
                }
            }
        }
        Some(current)
    }

    /// Uses between siblings, each with one example.
    fn edges(&self) -> BTreeMap<(String, String), String> {
        let mut edges = BTreeMap::new();
        for (user, module) in &self.0 {
            for mention in &module.mentions {
                let used = self.resolve(user, mention).unwrap_or_default();
                if let Some(depth) = user.iter().zip(&used).position(|(one, other)| one != other) {
                    let [from, to] = [user, &used].map(|path| path[..=depth].join("::"));
                    let example = format!("{} uses {}", user.join("::"), mention.join("::"));
                    edges.entry((from, to)).or_insert(example);
                }
            }
        }
        edges
    }
}

fn is_for_tests(item: TokenStream) -> bool {
    let is_attribute =
        |token: &TokenTree| matches!(token, TokenTree::Punct(_) | TokenTree::Group(_));
    let mut attributes = item.into_iter().take_while(is_attribute);
    attributes.any(|token| token.to_string().replace(' ', "") == "[cfg(test)]")
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: UseTree) {
        let (item, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, *step.tree);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .into_iter()
                    .for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.mentions.push(path),
            UseTree::Name(it) => (it.ident, None),
            UseTree::Rename(it) => (it.ident, Some(it.rename.to_string())),
        };
        path.extend(Some(item.to_string()).filter(|item| item != "self"));
        let name = name.or(path.last().cloned()).unwrap();
        self.imports.insert(name, path.clone());
        self.mentions.push(path);
    }

    /// By tokens, which also reaches into macros and into a `use` within a function.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.mention(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => {}
            }
        }
        self.mention(path);
    }

    fn mention(&mut self, path: Segments) {
        self.mentions
            .extend(Some(path).filter(|path| path.len() > 1));
    }
}
