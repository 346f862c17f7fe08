"""The share of XQuAD questions that `timeslip ask` answers rightly, with one file for each article.

An answer is right if the labelled answer appears in it, ignoring case. Questions are drawn from the even positions in
the file; the prompts were developed on the odd ones.
"""

import argparse
import contextlib
import io
import json
import random
import tempfile
import time
from pathlib import Path

from timeslip import cli


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xquad", type=Path, help="xquad.en.json")
    parser.add_argument("--questions", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--model", help="default: the embedded one")
    options = parser.parse_args()

    articles = json.loads(options.xquad.read_text(encoding="utf-8"))["data"]
    questions = [qa for article in articles for paragraph in article["paragraphs"] for qa in paragraph["qas"]]
    chosen = random.Random(options.seed).sample(questions[::2], options.questions)
    right, peak, started = 0, 0, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        for article in articles:
            text = "\n\n".join(paragraph["context"] for paragraph in article["paragraphs"])
            Path(folder, f"{article['title'].replace('/', '_')}.txt").write_text(text, encoding="utf-8")
        for qa in chosen:
            command = ["ask", "--json", "--budget", "2k", "--store", ":memory:"]
            command += ["--model", options.model] if options.model else []
            with contextlib.redirect_stdout(io.StringIO()) as printed:  # in this process, so the model loads once
                cli.command([*command, "--", qa["question"], folder], standalone_mode=False)
            found, label = json.loads(printed.getvalue()), qa["answers"][0]["text"]
            good = label.casefold() in found["answer"].casefold()
            right, peak = right + good, max(peak, found["peak_tokens"])
            print("right" if good else "wrong", qa["question"], label, found["answer"], sep=" | ", flush=True)
    seconds = (time.monotonic() - started) / len(chosen)
    print(f"{right} of {len(chosen)} right ({right / len(chosen):.0%}); {seconds:.0f} s a question; peak {peak} tokens")


if __name__ == "__main__":
    main()
