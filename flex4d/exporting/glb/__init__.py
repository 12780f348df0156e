"""Avatars as skinned, textured meshes in one glTF file."""
