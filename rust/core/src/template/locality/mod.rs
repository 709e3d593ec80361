//! Analyses a template's source to decide whether a few messages can stand in for a long history (see `skeleton`).
//!
//! They can if the template is *local*: what it writes for a message depends only on that message, its neighbours, the
//! two ends of the conversation, and which kinds of message come before and after it. A template is not local if it
//! numbers messages, counts back from the end, compares one message with another, or remembers something about a
//! message that the message's kind does not determine.
//!
//! The analysis walks the syntax tree and tracks a `Taint` for each value, which says what the value may have been
//! computed from. It is conservative: any construct that it does not understand makes the template non-local.

mod expression;
mod taint;

use std::collections::{BTreeMap, BTreeSet};

use minijinja::Value;
use minijinja::machinery::ast::{BinOpKind, Call, CallArg, Expr, ForLoop, IfCond, Macro, Stmt};

use taint::{DATA, DERIVED, LIST, POSITION, Taint};

const MAX_STEPS: usize = 200_000;

/// The strings that a template looks for in messages. Two messages are of one kind only if they agree on these.
pub struct Tests {
    pub equal: BTreeSet<String>,
    pub contained: BTreeSet<String>,
    /// Every string that the template compares with a text in any way. `None` if it can also tell texts apart by some
    /// other means, which rules out frames.
    pub constants: Option<BTreeSet<String>>,
    /// The words in the template's source. It cannot ask for a field whose name is not among them.
    pub words: BTreeSet<String>,
}

struct Analyzer<'t> {
    /// Whether to analyse the branches that only a conversation with tool calls takes.
    with_calls: bool,
    variables: BTreeMap<&'t str, Taint>,
    /// Namespace attributes, keyed by name alone, each with the smallest `depth` at which it was created.
    attributes: BTreeMap<String, (Taint, usize)>,
    macros: BTreeMap<&'t str, &'t Macro<'t>>,
    calling: Vec<&'t str>,
    /// How many loops over messages enclose this point.
    depth: usize,
    /// Whether the innermost loop is a loop over messages.
    in_messages: bool,
    /// `guard` is `DERIVED` if a condition that leads to this point depends on a derived value. `skips` is `DERIVED` if
    /// an earlier `continue` or `break` in this iteration did.
    guard: u8,
    skips: u8,
    /// The combined taint of everything that the enclosing block has written.
    written: Taint,
    tests: Tests,
    steps: usize,
    local: bool,
}

/// Returns the template's tests if it is local. `arguments` are the variables that it is given besides the messages.
pub fn read<'t>(
    source: &str,
    template: &'t Stmt<'t>,
    arguments: &'t BTreeMap<String, Value>,
    with_calls: bool,
) -> Option<Tests> {
    let mut given: BTreeMap<_, _> = arguments.iter().map(|(name, value)| (&**name, Taint::constant(value))).collect();
    given.insert("messages", Taint::of(LIST));
    given.extend(
        ["tools", "add_generation_prompt", "strftime_now", "raise_exception"].map(|name| (name, Taint::default())),
    );
    let words = source.split(|c| !is_word(c)).map(str::to_owned).collect();
    let mut analyzer = Analyzer {
        with_calls,
        variables: BTreeMap::new(),
        attributes: BTreeMap::new(),
        macros: BTreeMap::new(),
        calling: Vec::new(),
        depth: 0,
        in_messages: false,
        guard: 0,
        skips: 0,
        written: Taint::default(),
        tests: Tests { equal: BTreeSet::new(), contained: BTreeSet::new(), constants: Some(BTreeSet::new()), words },
        steps: 0,
        local: true,
    };
    // Namespaces carry values from one iteration of a loop to the next, so repeat the analysis until their taints stop
    // changing.
    loop {
        let before = analyzer.attributes.clone();
        analyzer.variables = given.clone();
        analyzer.statement(template);
        if !analyzer.local || analyzer.attributes == before {
            return analyzer.local.then_some(analyzer.tests);
        }
    }
}

pub fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn only_raises(body: &[Stmt]) -> bool {
    body.iter().all(|statement| match statement {
        Stmt::EmitExpr(emit) => matches!(&emit.expr, Expr::Call(call) if callee(call) == Some("raise_exception")),
        Stmt::IfCond(branch) => only_raises(&branch.true_body) && only_raises(&branch.false_body),
        _ => false,
    })
}

fn callee<'t>(call: &Call<'t>) -> Option<&'t str> {
    if let Expr::Var(variable) = &call.expr { Some(variable.id) } else { None }
}

fn is_string(expr: &Expr, text: &str) -> bool {
    matches!(expr, Expr::Const(constant) if constant.value.as_str() == Some(text))
}

/// Whether `expr` is `x.name`, `x["name"]` or `x.get("name")`.
fn reads_field(expr: &Expr, name: &str) -> bool {
    match expr {
        Expr::GetAttr(get) => get.name == name,
        Expr::GetItem(get) => is_string(&get.subscript_expr, name),
        Expr::Call(call) => {
            matches!(&call.expr, Expr::GetAttr(get) if get.name == "get")
                && matches!(&call.args[..], [CallArg::Pos(key)] if is_string(key, name))
        }
        _ => false,
    }
}

/// Whether a condition can hold only in a conversation with tool calls.
fn needs_calls(condition: &Expr) -> bool {
    match condition {
        Expr::BinOp(op) => match op.op {
            BinOpKind::ScAnd => needs_calls(&op.left) || needs_calls(&op.right),
            BinOpKind::ScOr => needs_calls(&op.left) && needs_calls(&op.right),
            BinOpKind::Eq => reads_field(&op.left, "role") && is_string(&op.right, "tool"),
            BinOpKind::In => is_string(&op.left, "tool_calls"),
            _ => false,
        },
        Expr::Test(test) => test.name == "defined" && reads_field(&test.expr, "tool_calls"),
        _ => reads_field(condition, "tool_calls"),
    }
}

impl<'t> Analyzer<'t> {
    /// Marks the template as non-local if `condition` holds.
    fn non_local_if(&mut self, condition: bool) {
        self.local &= !condition;
    }

    /// Records that the template compares texts with these strings. `None` means that it examines them in a way that no
    /// list of strings describes.
    fn record_comparison(&mut self, strings: Option<impl IntoIterator<Item = String>>) {
        match (&mut self.tests.constants, strings) {
            (Some(constants), Some(strings)) => constants.extend(strings),
            (constants, _) => *constants = None,
        }
    }

    fn body(&mut self, body: &'t [Stmt<'t>]) {
        body.iter().for_each(|statement| self.statement(statement));
    }

    /// Analyses a block that has its own variable scope, and returns the taint of its output.
    fn capture(&mut self, read: impl FnOnce(&mut Self)) -> Taint {
        let outer = (self.variables.clone(), std::mem::take(&mut self.written));
        read(self);
        self.variables = outer.0;
        std::mem::replace(&mut self.written, outer.1)
    }

    fn write(&mut self, value: Taint) {
        self.non_local_if(value.has(POSITION) || self.depth > 1 || (self.depth > 0 && value.has(LIST)));
        self.written.flags |= value.flags | self.guard;
        self.written.sources.extend(value.sources);
    }

    fn statement(&mut self, statement: &'t Stmt<'t>) {
        self.steps += 1;
        self.non_local_if(self.steps > MAX_STEPS);
        match statement {
            _ if !self.local || only_raises(std::slice::from_ref(statement)) && self.skip_validation(statement) => {}
            Stmt::Template(template) => self.body(&template.children),
            Stmt::EmitRaw(_) => self.write(Taint::default()),
            Stmt::EmitExpr(emit) => {
                let value = self.expression(&emit.expr);
                self.write(value);
            }
            Stmt::IfCond(branch) => self.branch(branch),
            Stmt::ForLoop(each) => self.for_loop(each),
            Stmt::Set(set) => {
                let value = self.expression(&set.expr);
                self.assign(&set.target, value);
            }
            Stmt::SetBlock(set) => {
                let value = self.capture(|analyzer| analyzer.body(&set.body));
                self.assign(&set.target, value);
            }
            Stmt::WithBlock(with) => {
                let written = self.capture(|analyzer| {
                    for (target, expr) in &with.assignments {
                        let value = analyzer.expression(expr);
                        analyzer.assign(target, value);
                    }
                    analyzer.body(&with.body);
                });
                self.write(written);
            }
            Stmt::FilterBlock(block) => {
                let written = self.capture(|analyzer| analyzer.body(&block.body));
                self.non_local_if(written.has(LIST));
                self.write(written);
            }
            Stmt::Macro(definition) => {
                self.variables.insert(definition.name, Taint::default());
                self.macros.insert(definition.name, definition);
            }
            Stmt::Continue(_) => self.skips |= self.guard,
            Stmt::Break(_) => {
                self.non_local_if(self.in_messages && self.guard | self.skips != 0);
                self.skips |= self.guard;
            }
            _ => self.local = false,
        }
    }

    /// Handles a statement that can only raise an error, and always returns true. Such a statement writes nothing, so
    /// it cannot make the template non-local, but its tests still distinguish kinds of message.
    fn skip_validation(&mut self, statement: &'t Stmt<'t>) -> bool {
        if let Stmt::IfCond(branch) = statement {
            self.branch(branch);
            self.local = true;
        }
        true
    }

    fn branch(&mut self, branch: &'t IfCond<'t>) {
        // The condition is a variable that was never set, such as an option for numbering images, so it is false.
        let is_off = matches!(&branch.expr, Expr::Var(variable) if !self.variables.contains_key(variable.id));
        if is_off || !self.with_calls && needs_calls(&branch.expr) {
            return self.body(&branch.false_body);
        }
        let outer = self.guard;
        self.guard |= self.expression(&branch.expr).flags & DERIVED;
        let before = self.variables.clone();
        self.body(&branch.true_body);
        let taken = std::mem::replace(&mut self.variables, before);
        self.body(&branch.false_body);
        self.guard = outer;
        for (name, value) in taken {
            let other = self.variables.remove(name).unwrap_or_default();
            self.variables.insert(name, value.join(other));
        }
    }

    fn for_loop(&mut self, each: &'t ForLoop<'t>) {
        if !self.with_calls && needs_calls(&each.iter) {
            return self.body(&each.else_body);
        }
        let items = self.expression(&each.iter);
        let over_messages = items.has(LIST | POSITION);
        self.non_local_if(each.recursive);
        let outer = (self.guard, self.skips, std::mem::replace(&mut self.in_messages, over_messages));
        let mut written = self.capture(|analyzer| {
            analyzer.depth += usize::from(over_messages);
            analyzer.variables.insert("loop", Taint::of(if over_messages { POSITION } else { items.flags }));
            analyzer.assign(&each.target, items.clone().item());
            let filter = each.filter_expr.as_ref().map(|filter| analyzer.expression(filter)).unwrap_or_default();
            analyzer.non_local_if(over_messages && filter.has(DERIVED));
            analyzer.guard |= (items.flags | filter.flags) & DERIVED;
            analyzer.body(&each.body);
            analyzer.depth -= usize::from(over_messages);
        });
        (self.guard, self.skips, self.in_messages) = outer;
        written.flags |= if over_messages && written.has(DATA) { LIST } else { 0 };
        self.written = std::mem::take(&mut self.written).join(written);
        self.body(&each.else_body);
    }

    fn assign(&mut self, target: &'t Expr<'t>, mut value: Taint) {
        value.flags |= self.guard | self.skips;
        match target {
            Expr::Var(variable) => _ = self.variables.insert(variable.id, value),
            Expr::List(list) => list.items.iter().for_each(|item| self.assign(item, value.clone())),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.assign(item, value.clone())),
            Expr::GetAttr(get) => {
                let (known, made_at) = self.attributes.remove(get.name).unwrap_or_default();
                if self.depth > made_at && value.sources.contains(get.name) {
                    // The attribute is computed from its own earlier value, so it is a counter or a collection.
                    value.flags |= if value.has(DATA) && value.size == 0 { LIST } else { POSITION };
                }
                self.non_local_if(self.depth > 1 && value.has(DATA));
                self.non_local_if(self.depth > made_at && value.has(DERIVED) && !value.has(LIST));
                self.attributes.insert(get.name.into(), (known.join(value), made_at));
            }
            _ => self.local = false,
        }
    }
}
