//! Reads a template to learn whether a few messages can stand in for a long history (see `skeleton`).
//!
//! They can if what it writes for a message depends only on that message, its neighbours, the two ends of the
//! conversation, and which kinds of message came before and after. They cannot if it numbers messages, counts back
//! from the end, compares one message with another, or remembers of a message what its kind does not tell.
//! What this reading does not understand counts against it.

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
    /// Every string that it holds against a text in any way. Absent if it can tell texts apart by something else.
    pub constants: Option<BTreeSet<String>>,
    /// The words of its source. It cannot ask for a field that has another name.
    pub words: BTreeSet<String>,
}

struct Reader<'t> {
    /// Whether to read the branches that only a conversation with tool calls takes.
    with_calls: bool,
    variables: BTreeMap<&'t str, Taint>,
    /// Attributes by name alone, whichever namespace has them, with the least depth at which one was made.
    attributes: BTreeMap<String, (Taint, usize)>,
    macros: BTreeMap<&'t str, &'t Macro<'t>>,
    calling: Vec<&'t str>,
    /// How many loops over messages enclose this point.
    depth: usize,
    /// Whether the innermost loop is one.
    in_messages: bool,
    /// `DERIVED` if reaching this point depends on such a value, and if the rest of the loop's pass does.
    guard: u8,
    skips: u8,
    /// What the enclosing block has written.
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
    let mut reader = Reader {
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
    // Namespaces carry values from one pass of a loop to the next, so read until they learn nothing new.
    loop {
        let before = reader.attributes.clone();
        reader.variables = given.clone();
        reader.statement(template);
        if !reader.local || reader.attributes == before {
            return reader.local.then_some(reader.tests);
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

impl<'t> Reader<'t> {
    fn forbid(&mut self, condition: bool) {
        self.local &= !condition;
    }

    /// Notes that texts are held against these strings, or with `None` against something that no string describes.
    fn inspects(&mut self, strings: Option<impl IntoIterator<Item = String>>) {
        match (&mut self.tests.constants, strings) {
            (Some(constants), Some(strings)) => constants.extend(strings),
            (constants, _) => *constants = None,
        }
    }

    fn body(&mut self, body: &'t [Stmt<'t>]) {
        body.iter().for_each(|statement| self.statement(statement));
    }

    /// Reads a block that has its own variables and whose output is captured.
    fn capture(&mut self, read: impl FnOnce(&mut Self)) -> Taint {
        let outer = (self.variables.clone(), std::mem::take(&mut self.written));
        read(self);
        self.variables = outer.0;
        std::mem::replace(&mut self.written, outer.1)
    }

    fn write(&mut self, value: Taint) {
        self.forbid(value.has(POSITION) || self.depth > 1 || (self.depth > 0 && value.has(LIST)));
        self.written.flags |= value.flags | self.guard;
        self.written.sources.extend(value.sources);
    }

    fn statement(&mut self, statement: &'t Stmt<'t>) {
        self.steps += 1;
        self.forbid(self.steps > MAX_STEPS);
        match statement {
            _ if !self.local || only_raises(std::slice::from_ref(statement)) && self.is_idle(statement) => {}
            Stmt::Template(template) => self.body(&template.children),
            Stmt::EmitRaw(_) => self.write(Taint::default()),
            Stmt::EmitExpr(emit) => {
                let value = self.expression(&emit.expr);
                self.write(value);
            }
            Stmt::IfCond(branch) => self.branch(branch),
            Stmt::ForLoop(each) => self.each(each),
            Stmt::Set(set) => {
                let value = self.expression(&set.expr);
                self.assign(&set.target, value);
            }
            Stmt::SetBlock(set) => {
                let value = self.capture(|reader| reader.body(&set.body));
                self.assign(&set.target, value);
            }
            Stmt::WithBlock(with) => {
                let written = self.capture(|reader| {
                    for (target, expr) in &with.assignments {
                        let value = reader.expression(expr);
                        reader.assign(target, value);
                    }
                    reader.body(&with.body);
                });
                self.write(written);
            }
            Stmt::FilterBlock(block) => {
                let written = self.capture(|reader| reader.body(&block.body));
                self.forbid(written.has(LIST));
                self.write(written);
            }
            Stmt::Macro(definition) => {
                self.variables.insert(definition.name, Taint::default());
                self.macros.insert(definition.name, definition);
            }
            Stmt::Continue(_) => self.skips |= self.guard,
            Stmt::Break(_) => {
                self.forbid(self.in_messages && self.guard | self.skips != 0);
                self.skips |= self.guard;
            }
            _ => self.local = false,
        }
    }

    /// Whether a statement that can only raise may be passed over. Its tests still tell kinds of message apart.
    fn is_idle(&mut self, statement: &'t Stmt<'t>) -> bool {
        if let Stmt::IfCond(branch) = statement {
            self.branch(branch);
            self.local = true;
        }
        true
    }

    fn branch(&mut self, branch: &'t IfCond<'t>) {
        // A switch that nobody set, such as one for numbering images.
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

    fn each(&mut self, each: &'t ForLoop<'t>) {
        if !self.with_calls && needs_calls(&each.iter) {
            return self.body(&each.else_body);
        }
        let items = self.expression(&each.iter);
        let over_messages = items.has(LIST | POSITION);
        self.forbid(each.recursive);
        let outer = (self.guard, self.skips, std::mem::replace(&mut self.in_messages, over_messages));
        let mut written = self.capture(|reader| {
            reader.depth += usize::from(over_messages);
            reader.variables.insert("loop", Taint::of(if over_messages { POSITION } else { items.flags }));
            reader.assign(&each.target, items.clone().item());
            let filter = each.filter_expr.as_ref().map(|filter| reader.expression(filter)).unwrap_or_default();
            reader.forbid(over_messages && filter.has(DERIVED));
            reader.guard |= (items.flags | filter.flags) & DERIVED;
            reader.body(&each.body);
            reader.depth -= usize::from(over_messages);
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
                    // It builds on itself from message to message: a counter, or a collection.
                    value.flags |= if value.has(DATA) && value.size == 0 { LIST } else { POSITION };
                }
                self.forbid(self.depth > 1 && value.has(DATA));
                self.forbid(self.depth > made_at && value.has(DERIVED) && !value.has(LIST));
                self.attributes.insert(get.name.into(), (known.join(value), made_at));
            }
            _ => self.local = false,
        }
    }
}
