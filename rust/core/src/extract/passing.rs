//! Tells a value from the same word used in passing: "good morning", "last Friday", the 42 of "$42".

use std::ops::Range;

use crate::text::is_unspaced;

/// A kind of amount. Each list is divided by spaces.
pub(super) struct Unit {
    /// Words in the name or description of a slot that takes such an amount.
    pub takers: &'static str,
    before: &'static str,
    after: &'static str,
}

const UNITS: [Unit; 3] = [
    Unit {
        takers: "price amount cost budget fee fare money dollar percent discount 价 额 费 钱 元",
        before: "$ £ € ¥ ￥",
        after: "% $ £ € dollar dollars bucks euro euros pounds cents percent yuan 元 块",
    },
    Unit {
        takers: "minute hour day night week month year age time duration length stay 分 时 天 晚 周 月 年 岁",
        before: "",
        after: "min mins minute minutes hour hours day days night nights week weeks month months year years \
                分钟 小时 个小时 天 个月 年 岁",
    },
    Unit { takers: "time hour clock 时 点", before: "past", after: "am pm a.m p.m o'clock 点" },
];
const PARTS_OF_DAY: &str = "morning afternoon evening night 早上 上午 中午 下午 傍晚 晚上";
const DAYS: &str = "monday tuesday wednesday thursday friday saturday sunday weekend 周 星期 礼拜";
/// Words that compare with the amount after them. "Rather than" and "other than" do not.
const COMPARATIVES: &str =
    "more less fewer later earlier sooner higher lower bigger larger smaller longer shorter cheaper";
const BEYOND: &str = "over above below under beyond exceed exceeding exceeds past after before \
                      超过 超過 超出 高于 高於 低于 低於 多于 少于 大于 小于 晚于 早于 迟于";
const BEYOND_AFTER: &str = "以上 以下 以后 以後 之后 以前 之前";
const RETURNS: &str = "refund refunded refunding return returned returning cancel cancelled canceled back 退 取消";

/// What kind of limit a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bound {
    /// "Less than $50" names the budget.
    Money,
    /// "Bigger than 42" asks for anything but 42, while "no bigger than 42" allows it.
    Other,
}

/// Whether the text starts with a listed word, whole.
fn starts(text: &str, list: &str) -> bool {
    let whole = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_alphabetic());
    list.split_whitespace().any(|word| text.strip_prefix(word).is_some_and(|rest| whole(rest) || !word.is_ascii()))
}

fn ends(text: &str, list: &str) -> bool {
    let whole = |rest: &str| !rest.ends_with(|c: char| c.is_ascii_alphabetic());
    list.split_whitespace().any(|word| text.strip_suffix(word).is_some_and(|rest| whole(rest) || !word.is_ascii()))
}

/// The words on either side of a span, without the space next to it.
fn sides<'a>(text: &'a str, span: &Range<usize>) -> (&'a str, &'a str) {
    let (before, after) = (&text[..span.start], &text[span.end..]);
    (before.strip_suffix(' ').unwrap_or(before), after.strip_prefix([' ', '-']).unwrap_or(after))
}

/// The unit that a number is written with.
pub(super) fn unit(text: &str, span: &Range<usize>) -> Option<&'static Unit> {
    let (before, after) = sides(text, span);
    let clock = after.strip_prefix("in the ").is_some_and(|rest| starts(rest, PARTS_OF_DAY))
        && ends(before, "at to by around about until");
    UNITS.iter().find(|unit| ends(before, unit.before) || starts(after, unit.after)).or(clock.then_some(&UNITS[2]))
}

/// Whether the span is part of a greeting or of another fixed phrase.
pub(super) fn is_idiom(text: &str, span: &Range<usize>) -> bool {
    let ((before, after), value) = (sides(text, span), &text[span.clone()]);
    let greets = || match value.starts_with(is_unspaced) {
        // "晚上好" greets where it opens the message, and "还是晚上好" chooses.
        true => {
            let rest = after.strip_prefix('好').map(|rest| rest.trim_start_matches(['啊', '呀']));
            before.is_empty() && rest.is_some_and(|rest| !rest.starts_with(is_unspaced))
        }
        false => ends(before, "good nice great lovely wonderful pleasant"),
    };
    let is_name = matches!(value, "black" | "黑色") && starts(after, "friday 星期五")
        || value == "friday" && ends(before, "black")
        || value == "monday" && ends(before, "cyber")
        || value == "blue" && before.ends_with("out of the")
        || value.starts_with(|c: char| c.is_ascii_alphabetic()) && starts(after, "street road avenue lane");
    starts(value, PARTS_OF_DAY) && greets() || value == "one" && starts(after, "way") || is_name
}

/// Whether the span is an amount or a day that stands as a limit.
pub(super) fn bound(text: &str, span: &Range<usize>) -> Option<Bound> {
    let ((before, after), value) = (sides(text, span), &text[span.clone()]);
    let is_sign = |c: char| "$£€¥￥".contains(c);
    if !value.trim_start_matches(is_sign).starts_with(|c: char| c.is_ascii_digit()) && !starts(value, DAYS) {
        return None;
    }
    let bare = before.trim_end_matches(is_sign).trim_end();
    let compared = bare.strip_suffix(" than").is_some_and(|rest| ends(rest, COMPARATIVES))
        || ends(bare, BEYOND)
        || starts(after.trim_start_matches(['元', '块', '码']), BEYOND_AFTER);
    let is_money = || {
        value.starts_with(is_sign)
            || value.ends_with(['元', '块'])
            || ends(before, UNITS[0].before)
            || starts(after, UNITS[0].after)
    };
    compared.then(|| if is_money() { Bound::Money } else { Bound::Other })
}

/// Whether the words near the span ask to undo a purchase.
pub(super) fn is_returned(text: &str, span: &Range<usize>) -> bool {
    let near = &text[text.ceil_char_boundary(span.start.saturating_sub(48))..text.floor_char_boundary(span.end + 80)];
    RETURNS.split(' ').any(|word| {
        near.match_indices(word).any(|(at, _)| starts(&near[at..], word) && ends(&near[..at + word.len()], word))
    })
}

/// Whether the span is a day or a time that is over, which nobody can be asking for.
pub(super) fn is_past(text: &str, span: &Range<usize>) -> bool {
    let (before, value) = (sides(text, span).0, &text[span.clone()]);
    let last_week = ends(before, "上 上个") && !ends(before, "早上 晚上 马上 加上 赶上");
    starts(value, DAYS) && (last_week || ends(before, "last since"))
        || starts(value, PARTS_OF_DAY) && ends(before, "yesterday last since 昨天 前天 昨 那天")
}
