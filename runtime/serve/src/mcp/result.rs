//! What a call or a turn came to, as MCP's blocks of content.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use demiurge_agent::{Artifact, ArtifactKind, Delivery, DeliveryKind, TurnReport};
use demiurge_providers::Image;
use demiurge_tools::ToolResult;
use rmcp::model::{CallToolResult, ContentBlock, Resource};
use url::Url;

/// A larger picture is only linked, like any other file.
const LARGEST_PICTURE: u64 = 5 << 20;

pub(super) fn failure(text: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

/// What our own model would be told, and then what the tool sent to the user.
pub(super) async fn of_call(result: ToolResult, deliveries: Vec<Delivery>) -> CallToolResult {
    let mut blocks = vec![ContentBlock::text(demiurge_tools::for_model(&result))];
    blocks.extend(result.images.iter().filter_map(|bytes| picture(bytes)));
    blocks.extend(delivered(deliveries).await);
    if result.is_error { CallToolResult::error(blocks) } else { CallToolResult::success(blocks) }
}

/// Only what was delivered, since an output slot may have withheld the model's own text.
pub(super) async fn of_turn(report: TurnReport) -> CallToolResult {
    let mut blocks = delivered(report.deliveries).await;
    let Some(error) = report.error else { return CallToolResult::success(blocks) };
    blocks.push(ContentBlock::text(format!("The turn failed: {error}")));
    CallToolResult::error(blocks)
}

async fn delivered(deliveries: Vec<Delivery>) -> Vec<ContentBlock> {
    let mut blocks = Vec::new();
    for delivery in deliveries.into_iter().filter(|delivery| delivery.kind != DeliveryKind::Progress) {
        blocks.extend((!delivery.text.is_empty()).then(|| ContentBlock::text(delivery.text)));
        for file in delivery.artifacts {
            blocks.extend(shown(&file).await.or_else(|| link(file)));
        }
    }
    blocks
}

async fn shown(file: &Artifact) -> Option<ContentBlock> {
    let path = file.path.as_ref().filter(|_| file.kind == ArtifactKind::Image)?;
    tokio::fs::metadata(path).await.ok().filter(|about| about.len() <= LARGEST_PICTURE)?;
    picture(&tokio::fs::read(path).await.ok()?)
}

fn picture(bytes: &[u8]) -> Option<ContentBlock> {
    Image::type_of(bytes).map(|media_type| ContentBlock::image(STANDARD.encode(bytes), media_type))
}

fn link(file: Artifact) -> Option<ContentBlock> {
    let address = file.url.or_else(|| Url::from_file_path(file.path?).ok().map(String::from))?;
    Some(ContentBlock::resource_link(Resource::new(address, file.filename).with_mime_type(file.media_type)))
}
