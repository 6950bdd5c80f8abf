//! A parsed template.

use super::function::Function;

pub(super) enum Node {
    Text(String),
    Action(Pipeline),
    /// `if` or `with`, and its `else if` and `else with` arms.
    Branch {
        arms: Vec<Arm>,
        otherwise: Vec<Node>,
    },
    Range {
        over: Pipeline,
        body: Vec<Node>,
        otherwise: Vec<Node>,
    },
    Include {
        name: String,
        dot: Pipeline,
    },
    Break,
    Continue,
}

pub(super) struct Arm {
    pub(super) condition: Pipeline,
    pub(super) sets_dot: bool,
    pub(super) body: Vec<Node>,
}

pub(super) struct Pipeline {
    pub(super) line: usize,
    /// The slots of the variables that it declares or assigns.
    pub(super) targets: Vec<usize>,
    pub(super) commands: Vec<Expr>,
}

pub(super) enum Expr {
    Dot,
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(String),
    Variable(usize),
    Fields(Box<Expr>, Vec<String>),
    Group(Pipeline),
    Call(Callee, Vec<Expr>),
}

pub(super) enum Callee {
    /// `or` stops at the first true argument, `and` at the first false one.
    StopAt(bool),
    Library(&'static Function),
    Supplied(String),
}
