"""Generation from a whole input: summaries, and answers to instructions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from diji.checkpoints.checkpoint import Checkpoint
from diji.search.scheduler import Scheduler
from diji.tasks.requests import Output, check_text, encode, flags_of, make_request, settings_for

LEAST_LIMIT = 256
"""A short instruction can have a long answer."""


def generate(
    checkpoint: Checkpoint, scheduler: Scheduler, prompts: Sequence[str], options: Mapping[str, Any]
) -> list[Output]:
    settings = settings_for(checkpoint, checkpoint.search_defaults, options)
    tagged = [checkpoint.prompts.typed_tag(check_text(prompt)) for prompt in prompts]
    framings = [
        checkpoint.prompts.for_translating(None, tag) if tag else checkpoint.prompts.for_generating()
        for tag, _ in tagged
    ]
    sources = encode(checkpoint, framings, [text for _, text in tagged])
    requests = [make_request(checkpoint, source, settings, LEAST_LIMIT) for source in sources]
    results, outputs = scheduler.submit(requests), []
    try:
        for request, result in zip(requests, results, strict=True):
            best, *others = (
                Output(
                    checkpoint.tokenizer.decode(one.tokens),
                    one.score,
                    tuple(sorted(flags_of(checkpoint, request, one))),
                    one.tokens,
                )
                for one in result.result()
            )
            outputs.append(replace(best, alternatives=tuple(others)))
    finally:
        for result in results:
            result.cancel()
    return outputs
