from ._file import read_file as read_file, read_xml as read_xml
from ._geometry import Figure as Figure, Solid as Solid, furthest_point as furthest_point
from ._jaxterity import is_jaxterity as is_jaxterity, read_jaxterity as read_jaxterity
from ._meshes import admitting_meshes as admitting_meshes, find_mesh as find_mesh
from ._plant import MujocoPlant as MujocoPlant
from ._scene import Scene as Scene
