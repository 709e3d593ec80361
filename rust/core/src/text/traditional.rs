//! Spells the Chinese vocabularies in traditional characters too, so that 別 and 沒有 negate as 别 and 没有 do.

/// Each simplified character of those vocabularies that has a traditional form, followed by that form.
const PAIRS: &str = "
    万萬与與丑醜东東个個为為举舉么麼乐樂买買于於产產亲親仅僅从從们們会會体體余餘儿兒关關兴興内內写寫决決况況准準几幾划劃则則刚剛删刪
    别別办辦务務动動劳勞区區单單卖賣却卻厌厭参參双雙发發变變号號后後吗嗎听聽呐吶呗唄员員哒噠哟喲喽嘍围圍坚堅处處备備够夠妈媽宁寧实實
    对對将將带帶帮幫并並应應废廢开開弃棄张張当當惯慣愿願户戶执執扰擾报報担擔拥擁择擇挤擠换換据據撑撐断斷无無时時显顯暂暫条條来來样樣
    欢歡毕畢气氣没沒满滿点點烦煩爱愛犹猶现現着著码碼确確种種签簽类類紧緊纠糾约約级級纪紀线線细細终終绍紹经經结結给給绝絕继繼续續罢罷
    联聯胜勝脚腳腻膩荐薦荣榮虑慮虽雖见見觉覺计計订訂认認讨討让讓议議记記讲講许許论論设設评評识識诉訴话話询詢该該详詳误誤说說请請谁誰
    调調谓謂谢謝账賬货貨贵貴费費赏賞赞讚赶趕转轉载載较較输輸边邊达達过過运運还還这這进進远遠连連迟遲适適选選递遞遗遺邮郵邻鄰里裡钢鋼
    银銀销銷锈鏽错錯锡錫长長门門问問间間闺閨阳陽随隨难難静靜顺順须須预預题題颜顏额額驭馭驾駕";

/// The phrase in traditional characters, if that differs.
pub fn traditional(phrase: &str) -> Option<String> {
    let form = |c: char| {
        let at = PAIRS.find(c).filter(|_| !c.is_ascii());
        at.and_then(|at| PAIRS[at..].chars().nth(1)).unwrap_or(c)
    };
    Some(phrase.chars().map(form).collect()).filter(|spelled: &String| spelled != phrase)
}
