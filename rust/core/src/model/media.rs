//! Estimates the tokens that an image, a sound or a file costs. Its encoded bytes are never counted as text.

use base64::Engine;

use super::hosted::Family;
use crate::message::Json;

/// For media that no provider's rule covers.
const DEFAULT: usize = 1500;
/// The most that each provider charges for an image. It is used when the image's size is unknown.
const OPENAI_MOST: usize = 85 + 170 * 8;
const CLAUDE_MOST: usize = 4784;
/// How much base64 is decoded to find an image's size. The size is in the header, but a JPEG may have a thumbnail
/// before it.
const HEADER_CHARS: usize = 256 << 10;

fn kind(part: &Json) -> &str {
    part["type"].as_str().unwrap_or_default()
}

pub fn is_media(part: &Json) -> bool {
    // A document that is plain text is counted as text.
    ["image", "audio", "video", "file", "document"].iter().any(|word| kind(part).contains(word))
        && part["text"].is_null()
        && part["source"]["type"] != "content"
}

pub fn cost(part: &Json, family: Family) -> usize {
    if part["source"]["type"] == "text" {
        return part["source"]["data"].as_str().map_or(DEFAULT, |text| text.len().div_ceil(2));
    }
    match family {
        _ if !kind(part).contains("image") => DEFAULT,
        Family::OpenAi if part["image_url"]["detail"] == "low" || part["detail"] == "low" => 85,
        Family::OpenAi => size(part).map_or(OPENAI_MOST, |size| 85 + 170 * tiles(size)),
        Family::Claude => size(part).map_or(CLAUDE_MOST, |(width, height)| {
            width.div_ceil(28).saturating_mul(height.div_ceil(28)).min(CLAUDE_MOST)
        }),
        Family::Other => DEFAULT,
    }
}

/// How many 512-pixel tiles cover an image after it is shrunk to fit 2,048 pixels, and then to at most 768 on its short
/// side.
fn tiles((width, height): (usize, usize)) -> usize {
    let (long, short) = (width.max(height) as f64, width.min(height) as f64);
    let scale = (2048.0 / long).min(768.0 / short).min(1.0);
    [long, short].iter().map(|side| ((side * scale).round() as usize).div_ceil(512).max(1)).product()
}

fn size(part: &Json) -> Option<(usize, usize)> {
    let url = part["image_url"]["url"].as_str().or_else(|| part["image_url"].as_str());
    let encoded = match url {
        Some(url) => url.strip_prefix("data:")?.split_once(";base64,")?.1,
        None => part["source"]["data"].as_str()?,
    };
    let header = &encoded.as_bytes()[..encoded.len().min(HEADER_CHARS)];
    let size = imagesize::blob_size(&base64::engine::general_purpose::STANDARD.decode(header).ok()?).ok()?;
    Some((size.width, size.height))
}
