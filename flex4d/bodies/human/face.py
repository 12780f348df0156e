"""Where the face's features lie on the template, in metres. Those off the middle are on the left."""

_PLACES = {
    "forehead": (0, -0.136, 1.64),
    "bridge": (0, -0.138, 1.592),
    "nose_tip": (0, -0.157, 1.551),
    "nose_base": (0, -0.146, 1.54),
    "upper_lip": (0, -0.149, 1.527),
    "lower_lip": (0, -0.145, 1.511),
    "chin": (0, -0.133, 1.481),
    "throat": (0, -0.085, 1.467),
    "occiput": (0, 0.058, 1.62),
    "inner_eye": (0.019, -0.127, 1.586),
    "outer_eye": (0.043, -0.122, 1.587),
    "brow": (0.033, -0.134, 1.607),
    "temple": (0.069, -0.085, 1.615),
    "cheek": (0.052, -0.112, 1.56),
    "nostril": (0.017, -0.139, 1.547),
    "mouth_corner": (0.023, -0.133, 1.519),
    "jowl": (0.036, -0.113, 1.489),
    "jaw": (0.055, -0.068, 1.51),
    "ear_top": (0.082, -0.037, 1.594),
    "ear_lobe": (0.076, -0.044, 1.539),
}
FEATURES = {name: place for name, place in _PLACES.items() if not place[0]}
FEATURES |= {
    f"{side}_{name}": (sign * x, y, z)
    for side, sign in (("left", 1), ("right", -1))
    for name, (x, y, z) in _PLACES.items()
    if x
}
