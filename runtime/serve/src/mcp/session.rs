//! One client: its requests, and the session in which its calls run.

use std::sync::Arc;

use demiurge_agent::new_session_id;
use demiurge_tools::text::excerpt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CustomRequest, CustomResult, ErrorCode, GetPromptRequestParams,
    GetPromptResponse, Implementation, ListPromptsResult, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::Mutex;

use super::approval::Asking;
use super::call::Call;
use super::{Server, offer};

#[derive(Clone)]
pub(super) struct Session {
    pub server: Arc<Server>,
    /// Made here and never told to the client, so that none can name another's.
    pub id: String,
    /// Held by the call whose turn has the stored session.
    pub busy: Arc<Mutex<()>>,
    /// Whether the transport itself tells which requests are one client's, as a pair of pipes does.
    is_connected: bool,
}

impl Session {
    pub fn new(server: Arc<Server>, is_connected: bool) -> Self {
        Self { server, id: new_session_id(), busy: Arc::default(), is_connected }
    }
}

pub(super) fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

pub(super) fn unknown(kind: &str, name: &str) -> ErrorData {
    ErrorData::invalid_params(format!("there is no {kind} named `{}`", excerpt(name, 100)), None)
}

impl ServerHandler for Session {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities = ServerCapabilities::default();
        (capabilities.tools, capabilities.prompts) = (Some(Default::default()), Some(Default::default()));
        ServerConfig::new(capabilities).with_server_info(Implementation::new("demiurge", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.server.core().and_then(|core| self.server.tools(&core));
        Ok(ListToolsResult::with_all_items(tools.map_err(internal)?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let asking = Asking::of(&context, self.is_connected);
        let call = match &request.request_state {
            Some(ticket) => self.server.waiting.resume(ticket, &request)?,
            None => Call::start(self, request, asking.is_possible)?,
        };
        let following = call.follow(&context, asking, &self.server.waiting);
        context.ct.run_until_cancelled(following).await.unwrap_or_else(|| Err(internal("the call was cancelled")))
    }

    /// A known method also comes here if its parameters cannot be read.
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let method = excerpt(&request.method, 100);
        if ["tools/list", "tools/call", "prompts/list", "prompts/get"].contains(&&*method) {
            return Err(ErrorData::invalid_params(format!("the parameters of `{method}` are not valid"), None));
        }
        Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("there is no method `{method}`"), None))
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        let core = self.server.core().map_err(internal)?;
        Ok(ListPromptsResult::with_all_items(core.skills.iter().map(offer::prompt).collect()))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let core = self.server.core().map_err(internal)?;
        let skill = core.skill(&request.name).ok_or_else(|| unknown("prompt", &request.name))?;
        let mut arguments = request.arguments.unwrap_or_default();
        let task = arguments.remove(offer::TASK).unwrap_or_else(|| "".into());
        match task.as_str().filter(|_| arguments.is_empty()) {
            Some(task) => Ok(offer::filled(skill, task).into()),
            None => Err(ErrorData::invalid_params(format!("a prompt takes one text, `{}`", offer::TASK), None)),
        }
    }
}
