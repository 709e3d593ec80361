//! Every word that ctxmode itself puts into a prompt. Changing one changes the bytes of stored requests.

/// Stands in for a turn that a template demands and nobody took.
pub const FILLER: &str = "...";
pub const UNANSWERED: &str = "[no result: this call was not answered]";

fn sections(tag: &str, sections: &[(&str, &str)]) -> String {
    let filled = sections.iter().filter(|(_, text)| !text.is_empty());
    let body: String = filled.flat_map(|&(title, text)| [title, "\n", text, "\n"]).collect();
    if body.is_empty() { body } else { format!("<{tag}>\n{body}</{tag}>") }
}

/// The block that opens the first user message.
pub fn memory(slots: &str, summary: &str) -> String {
    sections("ctx_memory", &[("Facts:", slots), ("Earlier in this conversation:", summary)])
}

pub fn note(changes: &str, referent: &str, recalled: &str) -> String {
    sections("ctx_note", &[("Updated:", changes), ("The user probably means:", referent), ("Said earlier:", recalled)])
}

/// The name under which the log keeps a whole tool result.
pub fn handle(index: usize) -> String {
    format!("result-{index}")
}

pub fn handle_index(handle: &str) -> Option<usize> {
    handle.trim().strip_prefix("result-")?.parse().ok()
}

pub fn shortened(text: &str, index: usize) -> String {
    format!("{text}\n[shortened from {}]", handle(index))
}

pub fn masked(index: usize) -> String {
    format!("[{} is no longer shown]", handle(index))
}

/// Whether a text of `len` bytes would be shorter with the mark of a cut in it.
pub fn is_cut(len: usize, cap: usize) -> bool {
    len > cap.saturating_add(32)
}

/// `text` with about `cap` bytes left of its two ends, if that is shorter.
pub fn cut(text: &str, cap: usize) -> Option<String> {
    if !is_cut(text.len(), cap) {
        return None;
    }
    let (head, tail) = (text.floor_char_boundary(cap - cap / 2), text.ceil_char_boundary(text.len() - cap / 2));
    Some(format!("{}[… {} characters cut …]{}", &text[..head], text[head..tail].chars().count(), &text[tail..]))
}
