"""The makers' own clients, aimed at a test's server. They try nothing twice, which would hide a
fault."""

import anthropic
import openai

from serving import TIMEOUT_S, Server

_OPTIONS = {"max_retries": 0, "timeout": TIMEOUT_S}


def openai_client(server: Server, key: str = "any") -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, **_OPTIONS)


def anthropic_client(server: Server, key: str = "any") -> anthropic.Anthropic:
    return anthropic.Anthropic(base_url=server.url, api_key=key, **_OPTIONS)
