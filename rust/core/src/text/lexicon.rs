//! The closed classes of English and Chinese words: grammar, courtesy, negation and other cues.
//!
//! The lists are model-written and belong to no domain. A word that is in none of them is taken to carry content.

use std::ops::{BitOr, BitOrAssign};
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::traditional;
use super::words::{SEED, hash, step};

/// What a word signals, or all that the words of a clause do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cues(u32);

impl Cues {
    pub const NONE: Self = Self(0);
    /// Grammar or courtesy, which says nothing about the subject.
    pub const FILLER: Self = Self(1);
    /// So general that it is worth searching for, but not worth remembering.
    pub const GENERAL: Self = Self(1 << 1);
    pub const NEGATION: Self = Self(1 << 2);
    /// An obligation or a standing preference.
    pub const RULE: Self = Self(1 << 3);
    pub const CONDITION: Self = Self(1 << 4);
    /// Asks for something to be done.
    pub const REQUEST: Self = Self(1 << 5);
    pub const QUESTION: Self = Self(1 << 6);
    /// Speaks of the conversation's own past.
    pub const EARLIER: Self = Self(1 << 7);
    pub const PAST_TENSE: Self = Self(1 << 8);
    /// Points at something in the current exchange.
    pub const POINTER: Self = Self(1 << 9);
    pub const MINE: Self = Self(1 << 10);
    pub const ASSENT: Self = Self(1 << 11);
    /// Takes back what was said before.
    pub const CHANGE: Self = Self(1 << 12);
    /// Turns a negation just before it into a courtesy: "no problem".
    pub const SOFTENER: Self = Self(1 << 13);
    /// Asks for an alternative.
    pub const OTHER: Self = Self(1 << 16);
    pub const LIMIT: Self = Self(1 << 17);
    /// A day, a month, a time of day or a number, spelled as a word.
    pub const FIGURE: Self = Self(1 << 18);
    /// Takes a thing back without a negation: "scratch that".
    pub const RETRACTION: Self = Self(1 << 19);
    /// Can point at what comes next: "these".
    pub const AHEAD: Self = Self(1 << 20);
    /// Makes a "no" a "not now".
    pub const DEFERRAL: Self = Self(1 << 21);
    /// Begins a longer Chinese entry.
    pub(super) const PREFIX: Self = Self(1 << 14);
    /// Is an entry itself.
    pub(super) const LISTED: Self = Self(1 << 15);

    /// Whether any of `cues` is present.
    pub const fn has(self, cues: Self) -> bool {
        self.0 & cues.0 != 0
    }

    pub const fn without(self, cues: Self) -> Self {
        Self(self.0 & !cues.0)
    }
}

impl BitOr for Cues {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Cues {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

const GRAMMAR: &str = "
    a an the i me myself you your yours yourself he him his himself she her hers herself we us ourselves itself
    themselves am is are be been being do does doing done have has having will would shall should can could may might
    i'm i've i'd i'll you're you've you'd you'll we're we've we'd we'll he's she's they've they'll it'll that'll here's
    let's let of in on at to for from by with about as into onto over up down out off through during between among and
    or but so because than then also too very just really quite rather pretty even still yet already ever some any all
    each every both either such much many more most few lot lots bit something anything everything someone anyone one
    ones thing things here now own same while though although whether however get gets
    getting got going gonna wanna anymore anyway
    的 了 吗 呢 吧 啊 呀 哦 哈 嘛 啦 呗 喽 哟 哇 么 我 你 您 他 她 们 是 在 有 和 或 也 都 就 还 又 很 把 被 给 个 我们 你们 咱们 一个 一下
    一些 一家 一点 可以 能够 应该 可能 然后 但是 可是 而且 并且 或者 还是 还有 以及 因为 所以 那么 这么 这样 比较 非常 特别 十分 真的 已经
    现在 另外 分别 不过 不仅 不但 不管 无论 不少 差不多 不久 的话 来说";

const COURTESY: &str = "
    hi hello hey dear greetings bye goodbye thanks thank thx cheers welcome sorry apologies apologize appreciate
    appreciated glad pleasure kindly oh ah um hmm wow well nice wonderful lovely awesome cool amazing excellent
    enjoy sounds sound seems assist assistance further noted understood gotcha
    你好 您好 嗨 哈喽 谢谢 多谢 感谢 谢 再见 拜拜 客气 不客气 不用客气 别客气 不用谢 不谢 抱歉 对不起 不好意思 打扰 辛苦 没关系 没事 不急 不着急 别急 别着急 不要紧 唔该 祝 愉快
    高兴 乐意 荣幸 欢迎 稍等 明白 知道 了解 收到";

const GENERAL: &str = "
    go goes went come take make made give see look looking find found search check know think feel say try use help
    need needs want wants like love wish hope work keep put show tell ask provide offer call called named
    available possible able interested confirm confirmed details detail information info option options
    question questions request result results following time day way kind type sort place number new next first last
    around near located please today moment later soon ready successfully successful happy free best better
    去 来 到 看 说 做 用 要 能 会 为 对 好 家 里 下 些 觉得 喜欢 打算 准备 推荐 建议 选择 提供 查询 告诉 帮助 帮忙 服务 信息
    问题 情况 要求 符合 满足 合适 地方 时候 时间 附近 东西 确认
    再 才 太 挺 最 更 得 着 过 从 跟 让 点 行 先 完 等 啥 呐 咯 嘞 哒 最好 听说 据说 感觉 看看 看来 正好 顺便 直接 具体 详细 大概 一般 主要
    反正 毕竟 确实 肯定 实在 到底 终于 同时 之后 以后 最后 接下来 开始 结束 继续 出来 起来 过去 过来 一起 自己 大家 有点 有些 左右 之间 名字
    名叫 叫做 考虑 介绍 安排 方便 适合 清楚 放心 好好 很多 不到 这次 这边 那边 里面 其中 周围 旁边";

const NEGATION: &str = "
    no not nope nah never none nothing neither nor without cannot can't cant don't dont doesn't doesnt didn't didnt
    won't wont wouldn't shouldn't couldn't isn't isnt aren't wasn't weren't haven't hasn't hadn't mustn't needn't ain't
    不 没 别 勿 甭 没有 不要 不用 不是 不能 不想 不必 不行 无需 无法 并非 从不 绝不 算了 唔 冇";

/// Negations that also say what happens, so they are searched for.
const REFUSAL: &str =
    "avoid except refuse refused decline declined reject rejected hate dislike skip 拒绝 除了 避免 讨厌 禁止";

const RULE: &str = "
    must mustn't never always allergic allergy allergies intolerant vegetarian vegan mandatory essential important
    deadline budget prefer preference remember ensure rule avoid forbidden
    必须 务必 千万 只能 始终 永远 过敏 忌口 预算 截止 记住 偏好 禁止 避免 绝不 一定要";

const LIMIT: &str = "
    only require requires required requirement limit maximum minimum max least exceed under within
    只 只要 只用 最多 最少 至少 超过 以内 以上 以下 上限";

const CONDITION: &str = "if unless until otherwise provided whenever 如果 要是 假如 除非 否则 万一 只有 的话";

const REQUEST: &str =
    "please want need let's i'd help wanna looking 请 麻烦 帮 帮我 给我 我想 我要 推荐 想 找 需要 希望";

const QUESTION: &str = "
    what what's whats when when's where where's who who's whom whose which why how how's
    吗 呢 什么 啥 哪 哪里 哪儿 哪个 哪些 谁 多少 多久 几 怎么 怎样 怎么样 如何 为什么 是否 能否 有没有 请问";

const EARLIER: &str = "
    earlier previously ago recall remember remind mention mentioned said told discussed talked agreed forgot forgotten
    originally
    之前 以前 先前 此前 刚才 上次 上回 前面 当时 当初 最初 一开始 最开始 记得 忘了 忘记 来着 说过 提过 提到 讲过 聊过 问过 告诉过 我说的 你说的";

const PAST_TENSE: &str = "did didn't was wasn't were weren't had gave again 曾经";

const POINTER: &str = "
    it it's its they they're them their theirs this that that's these those there there's
    它 它们 他们 他家 她家 这 那 这个 那个 这家 那家 这里 那里 这儿 那儿 这些 那些 该";

const MINE: &str = "my mine our ours 我的 我们的 我家 我叫";

const ASSENT: &str = "
    yes yeah yep yup ok okay sure alright right fine great perfect exactly absolutely certainly definitely indeed
    good correct works
    嗯 好的 好吧 好啊 是的 对的 没错 没问题 不错 当然 太好了";

const CHANGE: &str = "
    actually instead change changed switch cancel correction wrong mistake meant
    其实 改 改成 改为 改到 换 换成 取消 更正 错了";

const OTHER: &str = "else other others another different alternative alternatives 其他 其它 别的";

const FIGURE: &str = "
    today tonight tomorrow yesterday weekend morning noon afternoon evening midnight monday tuesday wednesday thursday
    friday saturday sunday january february march april june july august september october november december
    two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen
    nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million dozen half";

const RETRACTION: &str = "
    scratch scrap strike forget ignore disregard cancel undo withdraw against nevermind mind wrong mistake
    算了 取消 作废 撤回 撤销 收回 反悔 放弃 错了";

const DEFERRAL: &str = "now yet later moment time today 先 暂时 现在 以后";

const AHEAD: &str = "these following below 这些 以下 下列 如下 下面 这几";

const SOFTENER: &str = "
    problem problems worry worries bad doubt wonder matter hesitate rush hurry pressure offence offense argue complain";

static LEXICON: LazyLock<FxHashMap<u64, Cues>> = LazyLock::new(|| {
    let classes = [
        (GRAMMAR, Cues::FILLER),
        (COURTESY, Cues::FILLER),
        (GENERAL, Cues::GENERAL),
        (NEGATION, Cues::NEGATION | Cues::FILLER),
        (REFUSAL, Cues::NEGATION),
        (RULE, Cues::RULE),
        (LIMIT, Cues::LIMIT),
        (CONDITION, Cues::CONDITION | Cues::FILLER),
        (REQUEST, Cues::REQUEST | Cues::FILLER),
        (QUESTION, Cues::QUESTION | Cues::FILLER),
        (EARLIER, Cues::EARLIER | Cues::FILLER),
        (PAST_TENSE, Cues::PAST_TENSE | Cues::FILLER),
        (POINTER, Cues::POINTER | Cues::FILLER),
        (MINE, Cues::MINE | Cues::FILLER),
        (ASSENT, Cues::ASSENT | Cues::FILLER),
        (CHANGE, Cues::CHANGE),
        (OTHER, Cues::OTHER | Cues::FILLER),
        (FIGURE, Cues::FIGURE),
        (RETRACTION, Cues::RETRACTION),
        (AHEAD, Cues::AHEAD),
        (DEFERRAL, Cues::DEFERRAL),
        (SOFTENER, Cues::SOFTENER | Cues::GENERAL),
    ];
    let mut lexicon = FxHashMap::<u64, Cues>::default();
    for (list, cues) in classes {
        for word in list.split_whitespace().flat_map(|word| [Some(word.to_owned()), traditional(word)]).flatten() {
            *lexicon.entry(hash(&word)).or_default() |= cues | Cues::LISTED;
            if !word.is_ascii() {
                let mut prefix = SEED;
                for c in word.chars().take(word.chars().count() - 1) {
                    prefix = step(prefix, c);
                    *lexicon.entry(prefix).or_default() |= Cues::PREFIX;
                }
            }
        }
    }
    lexicon
});

#[inline]
pub(super) fn cues(hash: u64) -> Cues {
    LEXICON.get(&hash).copied().unwrap_or_default()
}
