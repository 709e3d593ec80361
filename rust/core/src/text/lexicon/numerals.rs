//! Numbers that are spelled as words, so that "two rooms" can bear out "2 rooms".

use rustc_hash::FxHashSet;

use crate::text::units;

/// Each row counts in steps of its number. Commas divide the steps, and spaces the words for one step.
const ROWS: [(u64, &str); 7] = [
    (
        1,
        "one first january, two second both twice february, three third march, four fourth april, five fifth may,
        six sixth june, seven seventh july, eight eighth august, nine ninth september, ten tenth october,
        eleven november, twelve dozen noon december, thirteen, fourteen, fifteen, sixteen, seventeen, eighteen, nineteen",
    ),
    (1, "一, 二 两, 三, 四, 五, 六, 七, 八, 九, 十"),
    (1, "eins ein eine, zwei, drei, vier, fünf, sechs, sieben, acht, neun, zehn, elf, zwölf"),
    (1, "uno una, dos, tres, cuatro, cinco, seis, siete, ocho, nueve, diez, once, doce"),
    (1, "un une, deux, trois, quatre, cinq, six, sept, huit, neuf, dix, onze, douze"),
    (10, "ten, twenty, thirty half 半, forty, fifty, sixty, seventy, eighty, ninety, hundred 百"),
    (1000, "thousand 千"),
];

/// Every number that the words of a folded text may stand for, alone or two together: "twenty-five", 三百.
pub fn numerals(text: &str) -> FxHashSet<u64> {
    let present: FxHashSet<&str> = units(text).map(|(_, unit)| unit).collect();
    let steps = ROWS.iter().flat_map(|&(step, row)| (1..).map(move |times| times * step).zip(row.split(',')));
    let found = steps.filter(|(_, names)| names.split_whitespace().any(|name| present.contains(name)));
    let mut all: FxHashSet<u64> = found.map(|(number, _)| number).collect();
    let single: Vec<_> = all.iter().copied().collect();
    for &round in single.iter().filter(|&number| number % 10 == 0) {
        all.extend(single.iter().filter(|&&digit| digit < 10).flat_map(|digit| [round + digit, round * digit]));
    }
    all
}
