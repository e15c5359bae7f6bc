"""The names of the applications' corpora, each with its value of data.source. Every command reads
these to make its flags, so this module imports nothing."""

SOURCES = {
    **dict.fromkeys(("copy", "reverse", "sort", "reuters_headlines", "ptb_trees"), "text"),
    **dict.fromkeys(("babi_1", "babi_2", "babi_3", "sick"), "text"),
    **dict.fromkeys(("toy_headlines", "toy_trees", "toy_stories", "toy_inference"), "text"),
    **dict.fromkeys(("fsdd", "toy_speech"), "audio"),
    **dict.fromkeys(("formulas", "im2latex", "scenes", "toy_formulas", "toy_scenes"), "image"),
}
