//! Reads a template to learn whether a few messages can stand in for a long history (see `skeleton`).
//!
//! They can if what it writes for a message depends only on that message, its neighbours, the two ends of the
//! conversation, and which kinds of message came before and after. They cannot if it numbers messages, counts back
//! from the end, or compares one message with another. What this reading does not understand counts against it.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::Value;
use minijinja::machinery::ast::{BinOpKind, Call, CallArg, CompareOpKind, Expr, ForLoop, IfCond, Macro, Stmt};

/// A sequence, or a text, with an item for each of many messages.
const LIST: u8 = 1;
/// A message, or anything taken from one but its role.
const DATA: u8 = 2;
/// A position among the messages, or a count of them.
const POSITION: u8 = 4;
const NAMESPACE: u8 = 8;

const MAX_STEPS: usize = 200_000;

/// What a value may be.
#[derive(Clone, Default, PartialEq)]
struct Taint {
    flags: u8,
    /// The size of the largest constant number that it may be.
    size: u64,
    /// The constant strings that it may be or hold.
    strings: BTreeSet<String>,
    /// The namespace attributes that it was computed from.
    sources: BTreeSet<String>,
}

impl Taint {
    fn of(flags: u8) -> Self {
        Self { flags, ..Self::default() }
    }

    fn constant(value: &Value) -> Self {
        let size = if value.is_number() { value.as_i64().map_or(u64::MAX, i64::unsigned_abs) } else { 0 };
        Self { size, strings: value.as_str().map(str::to_owned).into_iter().collect(), ..Self::default() }
    }

    fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    fn join(mut self, other: Self) -> Self {
        self.flags |= other.flags;
        self.size = self.size.max(other.size);
        self.strings.extend(other.strings);
        self.sources.extend(other.sources);
        self
    }

    /// One item of this value.
    fn item(mut self) -> Self {
        if self.has(LIST) {
            self.flags = self.flags & !LIST | DATA;
        }
        self
    }
}

/// The strings that a template looks for in messages. Two messages are of one kind only if they agree on these.
#[derive(Default)]
pub struct Tests {
    pub equal: BTreeSet<String>,
    pub contained: BTreeSet<String>,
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
    /// What the enclosing block has written.
    written: Taint,
    tests: Tests,
    steps: usize,
    local: bool,
}

/// Returns the template's tests if it is local. `arguments` are the variables that it is given besides the messages.
pub fn read<'t>(template: &'t Stmt<'t>, arguments: &'t BTreeMap<String, Value>, with_calls: bool) -> Option<Tests> {
    let mut given: BTreeMap<_, _> = arguments.iter().map(|(name, value)| (&**name, Taint::constant(value))).collect();
    given.insert("messages", Taint::of(LIST));
    let mut reader = Reader {
        with_calls,
        variables: BTreeMap::new(),
        attributes: BTreeMap::new(),
        macros: BTreeMap::new(),
        calling: Vec::new(),
        depth: 0,
        written: Taint::default(),
        tests: Tests::default(),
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
        self.written.flags |= value.flags;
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
            Stmt::Macro(definition) => _ = self.macros.insert(definition.name, definition),
            Stmt::Continue(_) | Stmt::Break(_) => {}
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
        if !self.with_calls && needs_calls(&branch.expr) {
            return self.body(&branch.false_body);
        }
        self.expression(&branch.expr);
        let before = self.variables.clone();
        self.body(&branch.true_body);
        let taken = std::mem::replace(&mut self.variables, before);
        self.body(&branch.false_body);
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
        let mut written = self.capture(|reader| {
            reader.depth += usize::from(over_messages);
            reader.variables.insert("loop", Taint::of(if over_messages { POSITION } else { items.flags }));
            reader.assign(&each.target, items.item());
            each.filter_expr.as_ref().map(|filter| reader.expression(filter));
            reader.body(&each.body);
            reader.depth -= usize::from(over_messages);
        });
        written.flags |= if over_messages && written.has(DATA) { LIST } else { 0 };
        self.written = std::mem::take(&mut self.written).join(written);
        self.body(&each.else_body);
    }

    fn assign(&mut self, target: &'t Expr<'t>, mut value: Taint) {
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
                self.attributes.insert(get.name.into(), (known.join(value), made_at));
            }
            _ => self.local = false,
        }
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'t Expr<'t>>) -> Taint {
        exprs.into_iter().fold(Taint::default(), |all, expr| all.join(self.expression(expr)))
    }

    fn arguments(&mut self, args: &'t [CallArg<'t>]) -> Taint {
        self.all(args.iter().map(|arg| match arg {
            CallArg::Pos(expr) | CallArg::Kwarg(_, expr) | CallArg::PosSplat(expr) | CallArg::KwargSplat(expr) => expr,
        }))
    }

    fn expression(&mut self, expr: &'t Expr<'t>) -> Taint {
        match expr {
            Expr::Const(constant) => Taint::constant(&constant.value),
            Expr::Var(variable) => self.variables.get(variable.id).cloned().unwrap_or_default(),
            Expr::List(list) => self.all(&list.items),
            Expr::Tuple(tuple) => self.all(&tuple.items),
            Expr::Map(map) => self.all(map.keys.iter().chain(&map.values)),
            Expr::UnaryOp(op) => match self.expression(&op.expr) {
                value if matches!(op.op, minijinja::machinery::ast::UnaryOpKind::Neg) => value,
                value => Taint { sources: value.sources, ..Taint::default() },
            },
            Expr::IfExpr(choice) => {
                self.expression(&choice.test_expr);
                self.all(std::iter::once(&choice.true_expr).chain(&choice.false_expr))
            }
            Expr::GetAttr(get) => self.field(&get.expr, get.name),
            Expr::GetItem(get) => match &get.subscript_expr {
                Expr::Const(key) if key.value.as_str().is_some() => {
                    self.field(&get.expr, key.value.as_str().unwrap_or_default())
                }
                key => self.index(&get.expr, [key]).item(),
            },
            Expr::Slice(slice) => {
                let step = self.all(&slice.step);
                self.forbid(step.size > 1);
                self.index(&slice.expr, slice.start.iter().chain(&slice.stop))
            }
            Expr::BinOp(op) => {
                let (left, right) = (self.expression(&op.left), self.expression(&op.right));
                self.operate(op.op, left, right)
            }
            Expr::Compare(chain) => {
                let mut left = self.expression(&chain.expr);
                for link in &chain.ops {
                    let right = self.expression(&link.expr);
                    let within = matches!(link.op, CompareOpKind::In | CompareOpKind::NotIn);
                    self.operate(if within { BinOpKind::In } else { BinOpKind::Eq }, left, right.clone());
                    left = right;
                }
                Taint::default()
            }
            Expr::Test(test) => {
                let (value, args) = (self.expression(&test.expr), self.arguments(&test.args));
                self.forbid(value.has(POSITION) && matches!(test.name, "odd" | "even" | "divisibleby"));
                self.operate(BinOpKind::Eq, value, args)
            }
            Expr::Filter(filter) => {
                let (value, args) = (self.all(&filter.expr), self.arguments(&filter.args));
                self.apply(filter.name, value, args)
            }
            Expr::Call(call) => self.call(call),
        }
    }

    fn field(&mut self, of: &'t Expr<'t>, name: &str) -> Taint {
        let value = self.expression(of);
        if matches!(of, Expr::Var(variable) if variable.id == "loop") {
            return match name {
                "first" | "last" => Taint::default(),
                "previtem" | "nextitem" => Taint::of(DATA),
                _ => value,
            };
        }
        if value.has(NAMESPACE) {
            let mut attribute = self.attributes.get(name).map(|(known, _)| known.clone()).unwrap_or_default();
            attribute.sources.insert(name.into());
            return attribute;
        }
        if name == "role" && value.has(DATA) { Taint::default() } else { value }
    }

    fn index(&mut self, of: &'t Expr<'t>, by: impl IntoIterator<Item = &'t Expr<'t>>) -> Taint {
        let (mut value, key) = (self.expression(of), self.all(by));
        if value.has(LIST) {
            self.forbid(key.size > 2 || key.has(DATA));
        } else {
            value.flags |= key.flags;
        }
        value
    }

    fn operate(&mut self, op: BinOpKind, left: Taint, right: Taint) -> Taint {
        use BinOpKind::{Add, Concat, Eq, Gt, Gte, In, Lt, Lte, Ne, ScAnd, ScOr, Sub};
        let both_from_messages = left.has(DATA | LIST) && right.has(DATA | LIST);
        if matches!(op, In) && right.has(DATA | LIST) {
            self.tests.contained.extend(left.strings.iter().cloned());
        }
        // A skeleton keeps two messages of each kind, so it can tell none, one and more apart.
        let most = if matches!(op, Gte | Lt) && left.size < 2 { 2 } else { 1 };
        let mut all = left.join(right);
        match op {
            Eq | Ne | Lt | Lte | Gt | Gte | In => {
                self.forbid(both_from_messages || all.has(POSITION | DATA) && all.size > most);
                if all.has(DATA | LIST) {
                    self.tests.equal.extend(all.strings);
                }
                return Taint::default();
            }
            ScAnd | ScOr => all.sources.clear(),
            Concat => {}
            Add | Sub => self.forbid(all.has(POSITION) && all.size > 2),
            _ => self.forbid(all.has(POSITION | LIST)),
        }
        if all.has(POSITION) && !matches!(op, ScAnd | ScOr) {
            all.size = 0;
        }
        all
    }

    /// Applies a filter or a method.
    fn apply(&mut self, name: &str, value: Taint, args: Taint) -> Taint {
        if value.has(DATA | LIST) {
            match name {
                "startswith" | "endswith" | "split" | "rsplit" | "find" | "rfind" | "count" | "partition" => {
                    self.tests.contained.extend(args.strings.iter().filter(|text| !text.trim().is_empty()).cloned());
                }
                "select" | "reject" | "selectattr" | "rejectattr" => self.tests.equal.extend(args.strings.clone()),
                _ => {}
            }
        }
        if !value.has(LIST) {
            return Taint { size: value.size, ..value.join(args) };
        }
        self.forbid(args.has(DATA | LIST));
        match name {
            "length" | "count" => Taint::of(POSITION),
            "first" | "last" => value.item(),
            "list" | "reverse" | "select" | "reject" | "selectattr" | "rejectattr" | "map" | "default" | "join"
            | "trim" | "strip" | "lstrip" | "rstrip" | "string" | "tojson" => value,
            _ => {
                self.local = false;
                value
            }
        }
    }

    fn call(&mut self, call: &'t Call<'t>) -> Taint {
        if let Expr::GetAttr(method) = &call.expr {
            if method.name == "get" && matches!(&call.args[..], [CallArg::Pos(key)] if is_string(key, "role")) {
                return self.field(&method.expr, "role");
            }
            let (value, args) = (self.expression(&method.expr), self.arguments(&call.args));
            self.forbid(matches!(method.name, "cycle" | "changed"));
            return self.apply(method.name, value, args);
        }
        match callee(call) {
            Some("raise_exception") => Taint::default(),
            Some("namespace") => {
                for arg in &call.args {
                    let CallArg::Kwarg(name, expr) = arg else {
                        self.local = false;
                        continue;
                    };
                    let (value, depth) = (self.expression(expr), self.depth);
                    let (known, made_at) = self.attributes.remove(*name).unwrap_or((Taint::default(), depth));
                    self.attributes.insert((*name).into(), (known.join(value), made_at.min(depth)));
                }
                Taint::of(NAMESPACE)
            }
            Some(name) if self.macros.contains_key(name) && !self.calling.contains(&name) => self.expand(name, call),
            Some(name) => {
                let args = self.arguments(&call.args);
                self.forbid(args.has(POSITION | LIST) && (name != "range" || args.size > 1));
                args
            }
            None => {
                self.local = false;
                Taint::default()
            }
        }
    }

    fn expand(&mut self, name: &'t str, call: &'t Call<'t>) -> Taint {
        let definition = self.macros[name];
        let defaults = self.all(&definition.defaults);
        let mut given = vec![defaults; definition.args.len()];
        for (index, arg) in call.args.iter().enumerate() {
            let named = |name| definition.args.iter().position(|arg| matches!(arg, Expr::Var(v) if v.id == name));
            let place = match arg {
                CallArg::Pos(_) => Some(index),
                CallArg::Kwarg(name, _) => named(*name),
                _ => None,
            };
            let value = self.arguments(std::slice::from_ref(arg));
            match place.and_then(|place| given.get_mut(place)) {
                Some(place) => *place = value,
                None => self.local = false,
            }
        }
        self.calling.push(name);
        let written = self.capture(|reader| {
            definition.args.iter().zip(given).for_each(|(target, value)| reader.assign(target, value));
            reader.body(&definition.body);
        });
        self.calling.pop();
        written
    }
}
