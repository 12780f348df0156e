"""The pretrained networks that a lift runs, as functions of their published weights.

Importing transformers takes longer than all of DETR's work, and its SAM 2.1 takes twice as long on a CPU. The tests
hold each network here to transformers' answers.
"""
