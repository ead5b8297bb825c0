"""The teapot scene in Blender. Here are Cycles' settings for each quality.

docs/reference/performance.md has their cost and accuracy. The modules of this package import bpy, so they
load only in a worker.
"""

from identbox.rendering.blender import Recipe

# The albedo and normal guides are as noisy as the image at so few samples, and make it worse.
_COLOUR_ONLY = {"denoising_input_passes": "RGB", "denoising_prefilter": "NONE"}

RECIPES = {
    "draft": Recipe(
        4, 0.3, {**_COLOUR_ONLY, "denoising_quality": "FAST"}, persistent=True, uses_detail_box=True
    ),
    "standard": Recipe(
        8, 0.6, {**_COLOUR_ONLY, "denoising_quality": "BALANCED"}, persistent=True, uses_detail_box=True
    ),
    "published": Recipe(512, 50),
    # What the other recipes are measured against. These are not offered as qualities.
    "converged": Recipe(1024, 90, {"use_denoising": False}, persistent=True),
    "nearly converged": Recipe(128, 12, {"use_denoising": False}, persistent=True),
}
# Cycles picks one light a sample. Two half-power spotlights make four lights, and then a power
# of two of stratified samples meets each light equally often, which removes most of the noise.
WITH_TWIN_SPOTLIGHT = ("draft", "standard", "nearly converged")
