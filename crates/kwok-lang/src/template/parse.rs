//! Builds a template's tree, resolving variables and functions as it goes.

use std::collections::HashMap;
use std::iter::Peekable;
use std::vec::IntoIter;

use super::Template;
use super::lex::{self, Item, Token};
use super::library;
use super::tree::{Arm, Callee, Expr, Node, Pipeline};
use crate::error::{Error, Result, bail, did_you_mean};
use crate::limits::deeper;

/// In scope at one point.
const MAX_VARIABLES: usize = 10_000;

type Tokens<'s> = Peekable<IntoIter<Token<'s>>>;

struct Parser<'s> {
    items: IntoIter<Item<'s>>,
    supplied: &'s [&'s str],
    /// The variables in scope. Each one's position is its slot.
    variables: Vec<&'s str>,
    definitions: HashMap<String, Vec<Node>>,
    includes: Vec<(String, usize)>,
    mutates: bool,
    in_range: bool,
    line: usize,
}

enum Ending<'s> {
    Input,
    End,
    Else(Tokens<'s>),
}

pub(super) fn template(text: &str, supplied: &[&str]) -> Result<Template> {
    let mut parser = Parser {
        items: lex::items(text)?.into_iter(),
        supplied,
        variables: vec!["$"],
        definitions: HashMap::new(),
        includes: Vec::new(),
        mutates: false,
        in_range: false,
        line: 1,
    };
    let body = parser.nodes(0).and_then(|(body, ending)| match ending {
        Ending::Input => Ok(body),
        Ending::End => bail!("`end` closes nothing"),
        Ending::Else(_) => bail!("`else` is outside `if`, `with` and `range`"),
    });
    let body = body.map_err(|error| error.at_line(parser.line))?;
    if let Some((name, line)) = parser
        .includes
        .iter()
        .find(|(name, _)| !parser.definitions.contains_key(name))
    {
        return Err(Error::new(format!("template {name:?} is not defined")).at_line(*line));
    }
    Ok(Template {
        body,
        definitions: parser.definitions,
        mutates: parser.mutates,
    })
}

impl<'s> Parser<'s> {
    fn nodes(&mut self, depth: usize) -> Result<(Vec<Node>, Ending<'s>)> {
        let mut nodes = Vec::new();
        while let Some(item) = self.items.next() {
            let mut tokens = match item {
                Item::Text("") => continue,
                Item::Text(text) => {
                    nodes.push(Node::Text(text.to_owned()));
                    continue;
                }
                Item::Action { line, tokens } => {
                    self.line = line;
                    tokens.into_iter().peekable()
                }
            };
            const KEYWORDS: [&str; 10] = [
                "end", "else", "if", "with", "range", "define", "block", "template", "break",
                "continue",
            ];
            let keyword = match tokens
                .next_if(|token| matches!(token, Token::Word(word) if KEYWORDS.contains(word)))
            {
                Some(Token::Word(keyword)) => keyword,
                _ => "",
            };
            match keyword {
                "end" => return finish(&mut tokens).map(|()| (nodes, Ending::End)),
                "else" => return Ok((nodes, Ending::Else(tokens))),
                "if" | "with" => nodes.push(self.branch(keyword, tokens, deeper(depth)?)?),
                "range" => nodes.push(self.range(tokens, deeper(depth)?)?),
                "define" | "block" | "template" => {
                    nodes.extend(self.named(keyword, tokens, deeper(depth)?)?)
                }
                "break" | "continue" if !self.in_range => bail!("`{keyword}` is outside `range`"),
                "break" => nodes.push(finish(&mut tokens).map(|()| Node::Break)?),
                "continue" => nodes.push(finish(&mut tokens).map(|()| Node::Continue)?),
                _ => nodes.push(Node::Action(self.whole_pipeline(tokens, 1, depth)?)),
            }
        }
        Ok((nodes, Ending::Input))
    }

    /// The nodes up to `end` or `else`, and in the second case what follows that word.
    fn body(&mut self, keyword: &str, depth: usize) -> Result<(Vec<Node>, Option<Tokens<'s>>)> {
        let (line, scope) = (self.line, self.variables.len());
        let (nodes, ending) = self.nodes(depth)?;
        self.variables.truncate(scope);
        match ending {
            Ending::Input => {
                Err(Error::new(format!("`{keyword}` has no `{{{{ end }}}}`")).at_line(line))
            }
            Ending::End => Ok((nodes, None)),
            Ending::Else(tokens) => Ok((nodes, Some(tokens))),
        }
    }

    fn last_body(
        &mut self,
        keyword: &str,
        header: Option<Tokens<'s>>,
        depth: usize,
    ) -> Result<Vec<Node>> {
        let Some(mut header) = header else {
            return Ok(Vec::new());
        };
        finish(&mut header)?;
        match self.body(keyword, depth)? {
            (nodes, None) => Ok(nodes),
            _ => bail!("expected `end`, found `else`"),
        }
    }

    fn branch(
        &mut self,
        mut keyword: &'s str,
        mut tokens: Tokens<'s>,
        depth: usize,
    ) -> Result<Node> {
        let scope = self.variables.len();
        let mut arms = Vec::new();
        let otherwise = loop {
            let condition = self.whole_pipeline(tokens, 1, depth)?;
            let (body, after_else) = self.body(keyword, depth)?;
            arms.push(Arm {
                condition,
                sets_dot: keyword == "with",
                body,
            });
            let Some(mut rest) = after_else else {
                break Vec::new();
            };
            match rest.next_if(|token| matches!(token, Token::Word("if" | "with"))) {
                Some(Token::Word(next)) => (keyword, tokens) = (next, rest),
                _ => break self.last_body("else", Some(rest), depth)?,
            }
        };
        self.variables.truncate(scope);
        Ok(Node::Branch { arms, otherwise })
    }

    fn range(&mut self, tokens: Tokens<'s>, depth: usize) -> Result<Node> {
        let scope = self.variables.len();
        let over = self.whole_pipeline(tokens, 2, depth)?;
        let outer = std::mem::replace(&mut self.in_range, true);
        let (body, after_else) = self.body("range", depth)?;
        self.in_range = outer;
        let otherwise = self.last_body("else", after_else, depth)?;
        self.variables.truncate(scope);
        Ok(Node::Range {
            over,
            body,
            otherwise,
        })
    }

    /// `define`, `template`, and `block`, which is both.
    fn named(
        &mut self,
        keyword: &str,
        mut tokens: Tokens<'s>,
        depth: usize,
    ) -> Result<Option<Node>> {
        let Some(Token::String(name)) = tokens.next() else {
            bail!("`{keyword}` needs a name in quotes")
        };
        let dot = match tokens.peek() {
            Some(_) if keyword == "define" => bail!("`define` takes only a name"),
            Some(_) => self.whole_pipeline(tokens, 1, depth)?,
            None => Pipeline {
                line: self.line,
                targets: Vec::new(),
                commands: Vec::new(),
            },
        };
        if keyword != "template" {
            let outer = (
                std::mem::replace(&mut self.variables, vec!["$"]),
                std::mem::take(&mut self.in_range),
            );
            let body = self.last_body(keyword, Some(Vec::new().into_iter().peekable()), depth)?;
            (self.variables, self.in_range) = outer;
            self.definitions.insert(name.clone(), body);
        }
        self.includes.push((name.clone(), dot.line));
        Ok((keyword != "define").then_some(Node::Include { name, dot }))
    }

    fn whole_pipeline(
        &mut self,
        mut tokens: Tokens<'s>,
        most_targets: usize,
        depth: usize,
    ) -> Result<Pipeline> {
        let pipeline = self.pipeline(&mut tokens, most_targets, depth)?;
        finish(&mut tokens).map(|()| pipeline)
    }

    fn pipeline(
        &mut self,
        tokens: &mut Tokens<'s>,
        most_targets: usize,
        depth: usize,
    ) -> Result<Pipeline> {
        let (names, declares) = targets(tokens, most_targets)?;
        let mut commands = vec![self.command(tokens, 0, depth)?];
        while tokens.next_if_eq(&Token::Symbol("|")).is_some() {
            commands.push(self.command(tokens, 1, depth)?);
        }
        if declares {
            self.variables.extend(&names);
            if self.variables.len() > MAX_VARIABLES {
                return Err(Error::limit(format_args!("{MAX_VARIABLES} variables")));
            }
        }
        let targets = names
            .iter()
            .map(|name| self.slot(name))
            .collect::<Result<_>>()?;
        Ok(Pipeline {
            line: self.line,
            targets,
            commands,
        })
    }

    fn slot(&self, name: &str) -> Result<usize> {
        let known = self.variables.iter().copied();
        let slot = self
            .variables
            .iter()
            .rposition(|variable| *variable == name);
        slot.ok_or_else(|| {
            Error::new(format!(
                "undefined variable `{name}`{}",
                did_you_mean(name, known)
            ))
        })
    }

    /// `piped` is 1 when the previous command supplies a last argument.
    fn command(&mut self, tokens: &mut Tokens<'s>, piped: usize, depth: usize) -> Result<Expr> {
        let mut operands = Vec::new();
        while !matches!(tokens.peek(), None | Some(Token::Symbol(")" | "|"))) {
            operands.push(self.operand(tokens, depth)?);
        }
        if operands.is_empty() {
            bail!("a value is missing");
        }
        let first = operands.remove(0);
        operands
            .iter()
            .try_for_each(|argument| check_arity(argument, 0))?;
        check_arity(&first, operands.len() + piped)?;
        match first {
            Expr::Call(callee, _) => Ok(Expr::Call(callee, operands)),
            _ if operands.len() + piped > 0 => {
                bail!("only a function can be given arguments or be piped into")
            }
            Expr::Nil => bail!("nil is not a command"),
            value => Ok(value),
        }
    }

    fn operand(&mut self, tokens: &mut Tokens<'s>, depth: usize) -> Result<Expr> {
        let mut fields = Vec::new();
        let base = match tokens.next() {
            Some(Token::Field(name)) => {
                fields.extend((!name.is_empty()).then(|| name.to_owned()));
                Expr::Dot
            }
            Some(Token::Variable(name)) => Expr::Variable(self.slot(name)?),
            Some(Token::String(text)) => Expr::String(text),
            Some(Token::Int(number)) => Expr::Int(number),
            Some(Token::Float(number)) => Expr::Float(number),
            Some(Token::Word("nil")) => Expr::Nil,
            Some(Token::Word(word @ ("true" | "false"))) => Expr::Bool(word == "true"),
            Some(Token::Word(name)) => Expr::Call(self.callee(name)?, Vec::new()),
            Some(Token::Symbol("(")) => {
                let group = self.pipeline(tokens, 1, deeper(depth)?)?;
                tokens
                    .next_if_eq(&Token::Symbol(")"))
                    .ok_or_else(|| Error::new("unclosed `(`"))?;
                Expr::Group(group)
            }
            Some(Token::Symbol(text) | Token::Chained(text) | Token::Target(_, text)) => {
                bail!("unexpected `{text}`")
            }
            None => bail!("a value is missing"),
        };
        while let Some(Token::Chained(name)) =
            tokens.next_if(|token| matches!(token, Token::Chained(_)))
        {
            fields.push(name.to_owned());
        }
        if fields.is_empty() {
            return Ok(base);
        }
        check_arity(&base, 0).map(|()| Expr::Fields(Box::new(base), fields))
    }

    fn callee(&mut self, name: &str) -> Result<Callee> {
        if self.supplied.contains(&name) {
            return Ok(Callee::Supplied(name.to_owned()));
        }
        if matches!(name, "and" | "or") {
            return Ok(Callee::StopAt(name == "or"));
        }
        let function = library::find(name, self.supplied)?;
        self.mutates |= function.mutates();
        Ok(Callee::Library(function))
    }
}

/// Takes a leading `$a, $b :=` or `$a =`. The flag is set for `:=`.
fn targets<'s>(tokens: &mut Tokens<'s>, most: usize) -> Result<(Vec<&'s str>, bool)> {
    let mut names = Vec::new();
    while let Some(Token::Target(name, symbol)) =
        tokens.next_if(|token| matches!(token, Token::Target(..)))
    {
        names.push(name);
        match symbol {
            "," if names.len() < most => {}
            "," => bail!("too many variables; only `range` takes two"),
            _ => return Ok((names, symbol == ":=")),
        }
    }
    if !names.is_empty() {
        bail!("expected `:=` after the variables");
    }
    Ok((names, false))
}

fn check_arity(expr: &Expr, given: usize) -> Result<()> {
    match expr {
        Expr::Call(Callee::Library(function), _) => function.check_arity(given),
        Expr::Call(Callee::StopAt(_), _) if given == 0 => bail!("`and` and `or` need an argument"),
        _ => Ok(()),
    }
}

fn finish(tokens: &mut Tokens) -> Result<()> {
    match tokens.next() {
        None => Ok(()),
        Some(Token::Symbol(text) | Token::Word(text)) => bail!("unexpected `{text}`"),
        Some(_) => bail!("unexpected value before `}}}}`"),
    }
}
