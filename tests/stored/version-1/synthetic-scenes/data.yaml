names:
- disc
- square
- triangle
val: images/val
