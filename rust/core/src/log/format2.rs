//! Format 2, which this release writes.
//!
//! A later release may add an event, or a field that is left out while it is empty, without a new format. An older
//! reader then refuses only the logs that use it. Any other change needs a new module beside this one.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::StoredSettings;
use super::format1::{Cause, Change, Layer, Note, Reception, Rule, Slot, Speaker, Strategy, Usage};
use super::format2_hosted::HostedRules;
use super::stored::{Shared, Stored, Written, is_default, store_all, stored_struct};
use crate::message::{Fields, Json, Message, Role};
use crate::state::TrimmedList;
use crate::{agent, digest, history, marks, model, settings, standing, state};

stored_struct!(Header for StoredSettings { fingerprint: u64, model: Model, settings: Settings });
stored_struct!(Model for model::ModelSource {
    name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    chat_template: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    template_args: Fields,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rules: Option<HostedRules>,
});
stored_struct!(
    /// Every setting that is added here must be left out while it is not set.
    Settings for settings::Settings {
        budget: usize,
        strategy: Strategy,
        defuse: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        high_watermark: Option<f64>,
        #[serde(default, skip_serializing_if = "is_default")]
        low_watermark: Option<f64>,
        #[serde(default, skip_serializing_if = "is_default")]
        cache_ttl: Option<f64>,
        #[serde(default, skip_serializing_if = "is_default")]
        system: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        tools: Vec<Json>,
        #[serde(default, skip_serializing_if = "is_default")]
        max_rounds: Option<u32>,
        #[serde(default, skip_serializing_if = "is_default")]
        summary_tokens: Option<usize>,
        #[serde(default, skip_serializing_if = "is_default")]
        slot_tokens: Option<usize>,
        #[serde(default, skip_serializing_if = "is_default")]
        recall_tokens: Option<usize>,
        #[serde(default, skip_serializing_if = "is_default")]
        tool_result_tokens: Option<usize>,
        #[serde(default, skip_serializing_if = "is_default")]
        tool_fields: BTreeMap<String, Vec<String>>,
        #[serde(default, skip_serializing_if = "is_default")]
        media_tokens: Option<usize>,
        #[serde(default, skip_serializing_if = "is_default")]
        strip_reasoning: Option<bool>,
        #[serde(default, skip_serializing_if = "is_default")]
        clean: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        redact: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        redact_patterns: Vec<(String, String)>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        slots: Vec<Slot>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        rules: Vec<Rule>,
    }
);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Open(i64),
    Layer(Layer),
    Lead(Vec<Message>),
    Add(Message),
    AddShortened(Message, Arc<str>),
    AddSampled(Box<Sampling>),
    Receipt(Receipt),
    Slot(Change),
    Note(Note),
    Extra(Extra),
    Withdraw,
    Pin(usize),
    Unpin(usize),
    Compact(Cause, Box<Window>),
    Break(Cause),
    Plan(Plan),
    Summary(Plan, Option<Arc<str>>),
    Serve(Request),
    Unseen,
    Followed(Followed),
    Marks(Vec<Mark>),
    Calibration(Calibration),
    /// This is read as in format 1, and no longer written.
    Usage(Usage),
    Rewind(usize),
    Reset,
}

impl Stored for Event {
    type Working = state::Event;

    fn load(self) -> state::Event {
        use state::Event as Working;
        match self {
            Self::Open(clock) => Working::Open(clock),
            Self::Layer(layer) => Working::Instructions(layer.load().into()),
            Self::Lead(messages) => Working::Lead(messages),
            Self::Unseen => Working::Unseen,
            Self::Followed(followed) => Working::Followed(followed.load()),
            Self::Marks(marks) => Working::Marks(marks.load()),
            Self::Add(message) => Working::Add(message),
            Self::AddShortened(message, short) => Working::AddShortened(message, short),
            Self::AddSampled(sampling) => Working::AddSampled((*sampling).load().into()),
            Self::Receipt(receipt) => Working::Receipt(receipt.load()),
            Self::Slot(change) => Working::Slot(change.load()),
            Self::Note(note) => Working::Note(note.load()),
            Self::Extra(extra) => Working::Extra(extra.load()),
            Self::Withdraw => Working::Withdraw,
            Self::Pin(index) => Working::Pin(index),
            Self::Unpin(index) => Working::Unpin(index),
            Self::Compact(cause, window) => Working::Compact(cause.load(), (*window).load().into()),
            Self::Break(cause) => Working::Break(cause.load()),
            Self::Plan(plan) => Working::SummaryRequest(plan.load()),
            Self::Summary(plan, text) => Working::Summary(plan.load(), text),
            Self::Serve(request) => Working::Serve(request.load()),
            Self::Calibration(calibration) => Working::Calibration(calibration.load()),
            Self::Usage(usage) => Working::Calibration(usage.load().into()),
            Self::Rewind(length) => Working::Rewind(length),
            Self::Reset => Working::Reset,
        }
    }
}

impl Written for Event {
    fn store(working: &state::Event) -> Self {
        use state::Event as Working;
        match working {
            Working::Open(clock) => Self::Open(*clock),
            Working::Instructions(instructions) => Self::Layer(Layer::store(instructions)),
            Working::Lead(messages) => Self::Lead(messages.clone()),
            Working::Unseen => Self::Unseen,
            Working::Followed(followed) => Self::Followed(Followed::store(followed)),
            Working::Marks(marks) => Self::Marks(store_all(marks)),
            Working::Add(message) => Self::Add(message.clone()),
            Working::AddShortened(message, short) => Self::AddShortened(message.clone(), short.clone()),
            Working::AddSampled(sampling) => Self::AddSampled(Sampling::store(sampling).into()),
            Working::Receipt(receipt) => Self::Receipt(Receipt::store(receipt)),
            Working::Slot(change) => Self::Slot(Change::store(change)),
            Working::Note(note) => Self::Note(Note::store(note)),
            Working::Extra(extra) => Self::Extra(Extra::store(extra)),
            Working::Withdraw => Self::Withdraw,
            Working::Pin(index) => Self::Pin(*index),
            Working::Unpin(index) => Self::Unpin(*index),
            Working::Compact(cause, window) => Self::Compact(Cause::store(cause), Window::store(window).into()),
            Working::Break(cause) => Self::Break(Cause::store(cause)),
            Working::SummaryRequest(request) => Self::Plan(Plan::store(request)),
            Working::Summary(request, text) => Self::Summary(Plan::store(request), text.clone()),
            Working::Serve(request) => Self::Serve(Request::store(request)),
            Working::Calibration(calibration) => Self::Calibration(Calibration::store(calibration)),
            Working::Rewind(length) => Self::Rewind(*length),
            Working::Reset => Self::Reset,
        }
    }
}

/// Each digest as its high and its low 64 bits.
#[derive(Serialize, Deserialize)]
pub struct Followed([(u64, u64); 2]);

impl Stored for Followed {
    type Working = state::Followed;

    fn load(self) -> state::Followed {
        let [messages, instructions] =
            self.0.map(|(high, low)| history::Digest(u128::from(high) << 64 | u128::from(low)));
        state::Followed { messages, instructions }
    }
}

impl Written for Followed {
    fn store(working: &state::Followed) -> Self {
        Self([working.messages, working.instructions].map(|digest| ((digest.0 >> 64) as u64, digest.0 as u64)))
    }
}

stored_struct!(Mark for marks::Mark { index: usize, path: Vec<String>, value: Json });
stored_struct!(Request for state::Request {
    tokens: usize,
    reused: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    id: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    continues: bool,
});
stored_struct!(Sampling for state::Sampling {
    message: Message,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sampled: Option<Shared<Sampled>>,
    #[serde(default, skip_serializing_if = "is_default")]
    carried: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    logprobs: Option<Vec<f64>>,
    #[serde(default, skip_serializing_if = "is_default")]
    continues: bool,
});
stored_struct!(Sampled for state::Sampled {
    ids: Vec<u32>,
    stop: String,
    #[serde(default, skip_serializing_if = "is_default")]
    begun: Option<Message>,
    #[serde(default, skip_serializing_if = "is_default")]
    has_controls: bool,
});
stored_struct!(Calibration for state::Calibration { learned: Option<Measured>, unconfirmed: Option<Usage> });
stored_struct!(Measured for state::Line { usage: Usage, rate: f64 });
stored_struct!(Receipt for state::Receipt { key: u64, start: usize, end: usize });
stored_struct!(Plan for state::SummaryRequest { id: u64, start: usize, end: usize, tokens: usize });
stored_struct!(Extra for state::Extra { index: usize, text: Arc<str>, tokens: usize, recalled: Vec<usize> });
stored_struct!(Window for state::Window {
    start: usize,
    pinned: Vec<usize>,
    task: Vec<usize>,
    masked: usize,
    masks: Vec<Mask>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hidden: Vec<Hidden>,
    kept: usize,
    cap: Option<usize>,
    whole: Vec<usize>,
    slots: String,
    sections: Vec<Section>,
    memory: Memory,
    room: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    ends_turn: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    release_1 as is_from_release_1: bool,
});
stored_struct!(Hidden for state::Hidden { index: usize, images: usize });
stored_struct!(Mask for state::Mask { index: usize, text: Arc<str> });
stored_struct!(Section for state::Section { title: String, text: String });
stored_struct!(Memory for state::Memory { statements: Statements, ledger: Ledger, digest: Digest });
stored_struct!(Digest for digest::Digest { kept: Vec<Quote>, scale: u32 });
stored_struct!(Quote for digest::Quote<String> {
    index: usize,
    turn: u32,
    speaker: Speaker,
    place: u32,
    reception: Reception,
    text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    tied: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    starts_inside: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    ends_inside: bool,
});
stored_struct!(Statements for standing::Statements { kept: Vec<Statement> });
stored_struct!(Statement for standing::Statement {
    index: usize,
    turn: u32,
    name: Option<String>,
    text: String,
    cut_before: bool,
    cut_after: bool,
    score: i32,
    terms: Vec<u32>,
    negative as is_negative: bool,
    id: usize,
    changes: Vec<usize>,
    cancelled: Vec<usize>,
    tokens: usize,
});
stored_struct!(Ledger for agent::Ledger { lines: Vec<Line>, read: Vec<String>, changed: Vec<String> });
stored_struct!(Line for agent::Line {
    index: usize,
    number: u32,
    command: String,
    outcome: String,
    failed: bool,
    changes: bool,
    names: Vec<Name>,
});
stored_struct!(Name for agent::Name { text: String, weight: u32, seen: u32 });

stored_struct!(Checkpoint for super::Checkpoint {
    position: usize,
    checksum: Option<u32>,
    millis: i64,
    request: Request,
    previous: Option<usize>,
    settings: u64,
    settings_at: usize,
    due_in: usize,
    state: State,
});

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct State {
    clock: i64,
    layer: Layer,
    /// How many items are only in the log, and those after them.
    history: (u32, Vec<Entry>),
    journal: (u32, Vec<Logged>),
    /// The place and the role of each message whose role is not that of the one two before.
    roles: Vec<(usize, String)>,
    lead: Vec<Entry>,
    pinned: Vec<Entry>,
    turn: u32,
    steps: u32,
    pins: Vec<usize>,
    open_calls: Vec<OpenCall>,
    /// The cache marks, and whether they have moved.
    marks: (Vec<Mark>, bool),
    followed: Option<Followed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    receipts: Vec<Receipt>,
    slots: Vec<Change>,
    changes_told: usize,
    window: Window,
    notes: Vec<Note>,
    extras: Vec<Extra>,
    after_withdrawn: Vec<(usize, usize)>,
    epoch: u32,
    cause: Cause,
    served: usize,
    in_use: bool,
    stale: Option<Cause>,
    calibration: Calibration,
    asked: usize,
    plans: Vec<Plan>,
    written: Vec<Summary>,
}

stored_struct!(Entry for state::Entry {
    message: Message,
    turn: u32,
    step: u32,
    call: Option<Call>,
    short: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sampled: Option<Shared<Sampled>>,
});
stored_struct!(Call for state::Call { message: u32, place: u16 });
stored_struct!(OpenCall for state::OpenCall { id: Arc<str>, call: Call });
stored_struct!(Logged for state::TimedChange { change: Change, millis: i64 });
stored_struct!(Summary for state::WrittenSummary { plan as request: Plan, text: Arc<str> });

impl Stored for State {
    type Working = state::State;

    fn load(self) -> state::State {
        state::State {
            clock: self.clock,
            instructions: self.layer.load().into(),
            history: TrimmedList::new(self.history.0, self.history.1.load()),
            journal: TrimmedList::new(self.journal.0, self.journal.1.load()),
            roles: self.roles.iter().filter_map(|(index, role)| Some((*index, Role::parse(role).ok()?))).collect(),
            lead: self.lead.load().into_iter().collect(),
            pinned: self.pinned.load().into(),
            turn: self.turn,
            steps: self.steps,
            pins: self.pins.into(),
            open_calls: self.open_calls.load().into(),
            marks: marks::Marks { list: self.marks.0.load().into_iter().collect(), have_moved: self.marks.1 },
            followed: self.followed.load(),
            receipts: self.receipts.load().into(),
            slots: self.slots.load().into_iter().collect(),
            changes_told: self.changes_told,
            window: self.window.load().into(),
            notes: self.notes.load().into_iter().collect(),
            extras: self.extras.load().into(),
            after_withdrawn: self.after_withdrawn.into_iter().map(|(start, end)| start..end).collect(),
            epoch: self.epoch,
            rewrites: 0,
            cause: self.cause.load(),
            served: self.served,
            in_use: self.in_use,
            stale: self.stale.load(),
            calibration: self.calibration.load(),
            asked: self.asked,
            awaited: self.plans.load().into(),
            written: self.written.load().into(),
        }
    }
}

impl Written for State {
    fn store(state: &state::State) -> Self {
        Self {
            clock: state.clock,
            layer: Layer::store(&state.instructions),
            history: (state.history.skipped(), store_all(state.history.at_hand())),
            journal: (state.journal.skipped(), store_all(state.journal.at_hand())),
            roles: state.roles.listed().iter().map(|(index, role)| (*index, role.name().into())).collect(),
            lead: store_all(&state.lead),
            pinned: store_all(&state.pinned),
            turn: state.turn,
            steps: state.steps,
            pins: state.pins.to_vec(),
            open_calls: store_all(&state.open_calls),
            marks: (store_all(&state.marks.list), state.marks.have_moved),
            followed: Written::store(&state.followed),
            receipts: store_all(&state.receipts),
            slots: state.slots.entries().map(Change::store).collect(),
            changes_told: state.changes_told,
            window: Window::store(&state.window),
            notes: store_all(&state.notes),
            extras: store_all(&state.extras),
            after_withdrawn: state.after_withdrawn.iter().map(|range| (range.start, range.end)).collect(),
            epoch: state.epoch,
            cause: Cause::store(&state.cause),
            served: state.served,
            in_use: state.in_use,
            stale: Written::store(&state.stale),
            calibration: Calibration::store(&state.calibration),
            asked: state.asked,
            plans: store_all(&state.awaited),
            written: store_all(&state.written),
        }
    }
}
