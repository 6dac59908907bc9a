//! The providers that need no profile of their own: only a key.

use demiurge_surface::config::ApiMode::{self, AnthropicMessages, OpenaiChat, OpenaiResponses};

#[derive(Debug)]
pub struct Preset {
    pub id: &'static str,
    pub label: &'static str,
    pub api_mode: ApiMode,
    pub base_url: &'static str,
    /// The first that is set holds the key. A local server has none.
    pub key_variables: &'static [&'static str],
    /// The model of a core that names none.
    pub model: Option<&'static str>,
    /// For a provider whose own default cuts its thinking models short.
    pub max_tokens: Option<u32>,
}

impl Preset {
    pub fn find(id: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.id == id)
    }

    /// The model for embeddings when nobody names one.
    pub fn embedding_model(&self) -> Option<&'static str> {
        EMBEDDING_MODELS.iter().find(|(id, _)| *id == self.id).map(|(_, model)| *model)
    }
}

const EMBEDDING_MODELS: [(&str, &str); 6] = [
    ("openai", "text-embedding-3-small"),
    ("dashscope", "text-embedding-v4"),
    ("openrouter", "openai/text-embedding-3-small"),
    ("gemini", "gemini-embedding-001"),
    ("mistral", "mistral-embed"),
    ("ollama", "nomic-embed-text"),
];

const fn preset(
    (id, label): (&'static str, &'static str),
    (api_mode, base_url): (ApiMode, &'static str),
    key_variables: &'static [&'static str],
    model: Option<&'static str>,
) -> Preset {
    Preset { id, label, api_mode, base_url, key_variables, model, max_tokens: None }
}

pub static PRESETS: [Preset; 15] = [
    preset(("openai", "OpenAI"), (OpenaiResponses, "https://api.openai.com/v1"), &["OPENAI_API_KEY"], Some("gpt-5.5")),
    preset(
        ("anthropic", "Anthropic"),
        (AnthropicMessages, "https://api.anthropic.com/v1"),
        &["ANTHROPIC_API_KEY"],
        None,
    ),
    preset(
        ("deepseek", "DeepSeek"),
        (OpenaiChat, "https://api.deepseek.com/v1"),
        &["DEEPSEEK_API_KEY"],
        Some("deepseek-v4-pro"),
    ),
    Preset {
        max_tokens: Some(32_000),
        ..preset(
            ("moonshot", "Moonshot (Kimi)"),
            (OpenaiChat, "https://api.moonshot.ai/v1"),
            &["KIMI_API_KEY", "KIMI_CODING_API_KEY", "MOONSHOT_API_KEY"],
            Some("kimi-k2.7-code"),
        )
    },
    preset(
        ("minimax", "MiniMax"),
        (AnthropicMessages, "https://api.minimax.io/anthropic"),
        &["MINIMAX_API_KEY"],
        Some("MiniMax-M3"),
    ),
    preset(
        ("minimax-cn", "MiniMax (China)"),
        (AnthropicMessages, "https://api.minimaxi.com/anthropic"),
        &["MINIMAX_CN_API_KEY"],
        Some("MiniMax-M3"),
    ),
    preset(
        ("dashscope", "Alibaba DashScope"),
        (OpenaiChat, "https://dashscope.aliyuncs.com/compatible-mode/v1"),
        &["DASHSCOPE_API_KEY"],
        Some("qwen3.7-max"),
    ),
    preset(
        ("zai", "Z.ai (Zhipu)"),
        (OpenaiChat, "https://api.z.ai/api/paas/v4"),
        &["ZAI_API_KEY", "GLM_API_KEY", "Z_AI_API_KEY"],
        Some("glm-5.2"),
    ),
    preset(
        ("siliconflow", "SiliconFlow"),
        (OpenaiChat, "https://api.siliconflow.cn/v1"),
        &["SILICONFLOW_API_KEY"],
        None,
    ),
    preset(
        ("openrouter", "OpenRouter"),
        (OpenaiChat, "https://openrouter.ai/api/v1"),
        &["OPENROUTER_API_KEY"],
        Some("openai/gpt-5.5"),
    ),
    preset(
        ("gemini", "Google Gemini"),
        (OpenaiChat, "https://generativelanguage.googleapis.com/v1beta/openai"),
        &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        Some("gemini-3.8-flash"),
    ),
    preset(
        ("mistral", "Mistral"),
        (OpenaiChat, "https://api.mistral.ai/v1"),
        &["MISTRAL_API_KEY"],
        Some("mistral-medium-latest"),
    ),
    preset(
        ("groq", "Groq"),
        (OpenaiChat, "https://api.groq.com/openai/v1"),
        &["GROQ_API_KEY"],
        Some("openai/gpt-oss-120b"),
    ),
    preset(("xai", "xAI (Grok)"), (OpenaiChat, "https://api.x.ai/v1"), &["XAI_API_KEY"], Some("grok-4.7")),
    preset(("ollama", "Ollama"), (OpenaiChat, "http://localhost:11434/v1"), &[], None),
];
