"""What a diagram shows: which layers fold into which boxes, and what the boxes say."""
