"""A stock Gradio app. Each answer starts at once, and ends when the word "finish" is sent from any tab."""

import sys
import threading

import gradio as gr

finished = threading.Event()


def answer(word):
    if word == "finish":
        finished.set()
    yield f"{word} began"
    finished.wait()
    yield f"{word} ended"


demo = gr.Interface(answer, gr.Textbox(elem_id="in"), gr.Textbox(elem_id="out"), flagging_mode="never", concurrency_limit=None)
demo.launch(server_name="127.0.0.1", server_port=int(sys.argv[1]), ssr_mode=False)
